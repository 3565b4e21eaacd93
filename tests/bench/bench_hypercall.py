"""Wall time of a hit that waits for the host under QEMU, with shared and with private RAM."""

import contextlib
import os

import rig
from measuring import (FUNCTION, ROUNDS, Failure, added_in_turns, attached, call_cost, kernel,
                       launched, seconds, settle)
from questions import STRING
from table import Median, Row

CALLS = 1000
TURNS = 5
GDB_CALLS = 200
FIRST_ARGUMENT = {"arm64": "$x0", "riscv64": "$a0", "x86_64": "$rdi"}


@contextlib.contextmanager
def under_gdb(arch):
    """Yields what measures a dprintf, by the host's clock: the guest's stops while gdb has it."""
    with rig.PlainGuest(kernel(arch), cpus=1) as guest:
        address = guest.out(f"grep -m 1 ' {FUNCTION}$' /proc/kallsyms").split()[0]
        stub = guest.folder / "gdb"
        guest.monitor.human(f"gdbserver unix:{stub},server=on,wait=off")
        commands = [f"target remote {stub}",
                    rf'dprintf *0x{address},"hit %d\n",{FIRST_ARGUMENT[arch]}',
                    r"echo armed\n", "continue"]
        with rig.Process("gdb-multiarch", "-nx", "-batch",
                         *(word for command in commands for word in ("-ex", command))) as gdb:
            gdb.out.expect("armed")
            yield lambda: gdb_hit(guest)
            gdb.stop()
            if gdb.stdout.count("hit -1000") < TURNS * GDB_CALLS:
                raise Failure(gdb.report())


def gdb_hit(guest):
    few, many = (seconds(lambda: guest.workload(f"calls --count {count}"))[0]
                 for count in (1, 1 + GDB_CALLS))
    return (many - few) / GDB_CALLS * 1e6


def hit(guest, tracing, calls, call, function, **spec):
    """Microseconds."""
    return added_in_turns(lambda: call_cost(guest, calls, call=call) / 1000,
                          lambda: tracing.of(function, via="hypercall", **spec), turns=1)[0]


def in_both(sides, *how, **spec):
    return map(Median, zip(*([hit(*side, *how, **spec) for side in sides] for _ in range(TURNS))))


def compare(sides, calls, where):
    private, shared = in_both(sides, calls, "readahead", FUNCTION,
                              expect={"delivered": ROUNDS * calls})
    yield Row(f"A hypercall, private RAM{where}", private, "µs", "shared RAM", shared)
    private, shared = in_both(sides, calls, STRING.call, STRING.function, **STRING.spec)
    yield Row(f"One that reads a string, private RAM{where}", private, "µs", "shared RAM", shared,
              share="3")


def against_gdb(arch, side):
    with under_gdb(arch) as dprintf:
        ours, theirs = map(Median, zip(*(
            (hit(*side, CALLS, "readahead", FUNCTION, expect={"delivered": ROUNDS * CALLS}),
             dprintf()) for _ in range(TURNS))))
    return Row("A hypercall, shared RAM", ours, "µs", "gdb `dprintf`", theirs, share="1/1000")


def rows(arch):
    with (launched(arch, cpus=1) as (shared, sharing),
          rig.PlainGuest(kernel(arch), cpus=1) as plain, attached(plain) as tracing):
        settle(plain)
        sides = (plain, tracing), (shared, sharing)
        yield against_gdb(arch, sides[1])
        yield from compare(sides, CALLS, "")
        for process in plain.process, tracing.vmm, sharing.vmm:
            process.confine({min(os.sched_getaffinity(0))})
        yield from compare(sides, CALLS // 10, ", one core")

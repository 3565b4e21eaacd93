"""vmm and exotrace-gdb die together, and the guest runs on with whatever they had written."""

import itertools
import random
import signal
import struct
import time

import pytest

import rig
from rig.killing import kill_all, killed_at
from rig.machine import Machine
from rig.tracing import EXACT, addresses_of, code_of

PROBE = "ksys_readahead"
DETOURED = ("update_process_times", "arch_ftrace_update_code")
TRACEFS = "/sys/kernel/tracing"
BRIEFLY = ("--trace", f"{PROBE},ksys_write", "--ret", "--duration", "1ms", *EXACT)


def code(guest):
    return (code_of(guest, PROBE, "ksys_write", "do_init_module", "machine_restart"),
            code_of(guest, *DETOURED, size=256))


def stops(guest):
    """How often QEMU has announced one."""
    guest.monitor.state()
    return sum(message.get("event") == "STOP" for message in guest.monitor.received)


def assert_runs(guest):
    rig.wait_until(lambda: guest.monitor.state() == "running", "the guest to run", 10)
    assert guest.workload("calls --count 5 --cpu 0")[0]["outcomes"] == {"EBADF": 5}


def assert_ftrace_works(guest):
    guest.out(f": ${{number:=$(grep -m 1 -nx {PROBE} {TRACEFS}/available_filter_functions)}}; "
              f"cd {TRACEFS}; echo ${{number%:*}} >set_ftrace_filter && "
              "echo function >current_tracer")
    guest.workload("calls --count 5 --cpu 0")
    assert guest.out(f"grep -c ' {PROBE} ' trace; echo nop >current_tracer; cd /") == "5"


def assert_cleanup_restores(guest, before):
    done = rig.run("--qmp", guest.qmp, "--cleanup")
    assert done.status == 0, done.stderr
    assert code(guest) == before


def assert_traces_exactly(guest, *flags):
    with guest.attach("--trace", PROBE, "--ret", *EXACT, *flags) as vmm:
        guest.workload("calls --count 50")
        assert vmm.stop() == 0
        assert len(rig.of_type(vmm.events(), "return")) == 100


def dies_in_write(guest, number, *flags):
    """False if the run has fewer writes."""
    with guest.attach(*BRIEFLY, *flags, wait=False,
                      program=(*killed_at(write=number), rig.VMM)) as vmm:
        assert vmm.wait() in (0, -signal.SIGKILL), vmm.stderr
        return vmm.status != 0


@rig.on_kernels("arm64-trixie", long=rig.ONE_PER_CPU)
def test_every_prefix_of_an_attach_and_a_detach_is_undone(shared_guest):
    """Each run also changes the size of the rings."""
    guest = shared_guest
    before = code(guest)
    assert_traces_exactly(guest, "--ring-size", "64K")
    for number in itertools.count(1):
        if not dies_in_write(guest, number, "--ring-size", f"{64 + 4 * number}K"):
            break
        assert_runs(guest)
        assert_cleanup_restores(guest, before)
    assert number > 15
    assert_traces_exactly(guest)
    assert_ftrace_works(guest)
    guest.assert_clean_log()


@pytest.mark.long
@rig.each_cpu
def test_every_prefix_of_a_first_attach_is_safe(kernel):
    """Each round has a QEMU of its own, since `loadvm` stops the clock of a riscv64 guest."""
    for number in itertools.count(1):
        with rig.RestoredGuest(kernel) as guest:
            if number == 1:
                before = code(guest)
            if not dies_in_write(guest, number, "--ring-size", "64K"):
                break
            assert_runs(guest)
            assert_ftrace_works(guest)
            assert_traces_exactly(guest, "--ring-size", "128K")
            assert code(guest) == before, f"after write {number}"
            guest.assert_clean_log()
    assert number > 15


@rig.on_kernels("arm64-trixie", long=rig.ONE_PER_CPU)
@pytest.mark.parametrize("rounds", [2, pytest.param(60, marks=pytest.mark.long)])
def test_kills_in_random_pauses(shared_guest, rounds):
    guest = shared_guest
    before = code(guest)
    chance = random.Random(rounds)

    for _ in range(rounds):
        awaited = stops(guest) + chance.randint(2, 5)
        with guest.attach("--trace", "vfs_*,ksys_*,tp:sched_switch", "--count", "--duration",
                          "1ms", wait=False) as vmm:
            while stops(guest) < awaited and vmm.status is None:
                time.sleep(0.001)
            time.sleep(chance.uniform(0, 0.003))
            kill_all(vmm)
        assert_runs(guest)
    assert_cleanup_restores(guest, before)
    assert_traces_exactly(guest)
    guest.assert_clean_log()


@rig.on_kernels("arm64-trixie", long=rig.ONE_PER_CPU)
def test_a_detour_without_its_journal_entry_is_undone(shared_guest):
    """Release 0.1.0 could leave that. Here, the entries are wiped from a dead vmm's anchor."""
    guest = shared_guest
    before = code(guest)
    with guest.attach("--trace", PROBE, "--count") as vmm:
        kill_all(vmm)
    (update,) = addresses_of(guest, DETOURED[1:])
    machine = Machine(qmp=guest.qmp)
    machine.call("find_kernel")
    stack = machine.call("symbol", "init_stack")[1]
    (entry,) = [stack + 8 * index
                for index, word in enumerate(struct.unpack("<64Q", machine.read(stack, 512)))
                if update <= word < update + 256]
    machine.call("write", entry, bytes(16))
    machine.finish()
    assert code(guest)[1] != before[1]
    assert_cleanup_restores(guest, before)
    assert_traces_exactly(guest)
    guest.assert_clean_log()


@rig.on_kernels("arm64-trixie")
def test_pauses_are_few(shared_guest):
    guest = shared_guest
    assert_traces_exactly(guest)
    began = stops(guest)
    with guest.attach("--trace", PROBE, "--count") as vmm:
        attached = stops(guest)
        assert vmm.stop() == 0
    assert attached - began <= 4 and stops(guest) - attached == 1

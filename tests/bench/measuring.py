"""What the groups share: guests, tracers whose delivery is checked, and the cost of a call."""

import contextlib
import re
import tempfile
import time
from pathlib import Path

import rig
from table import Median

FUNCTION = "ksys_readahead"
OTHER_FUNCTION = "ksys_write"
ICOUNT = ["-icount", "shift=0"]
ROUNDS = 10
# The kernel refills its random stack offsets every 48 or 96 calls: each round must have as many.
CALLS = 960


class Failure(Exception):
    """A figure would not mean what its row says."""


def kernel(arch):
    return rig.Kernel(f"{arch}-trixie")


class Tracing:
    """A connection to a vmm that writes all records to a file."""

    def __init__(self, vmm):
        self.vmm = vmm
        self.client = vmm.client()

    def attach(self, *functions, **spec):
        return self.client.call("tracer.attach", functions=functions, **spec)

    def detach(self, tracer, **expected):
        summary = self.client.call("tracer.detach", id=tracer["id"])
        if summary["lost"] or summary["muted_ns"] or not expected.items() <= summary.items():
            raise Failure(f"expected {expected} and no loss, but got {summary}")
        return summary

    @contextlib.contextmanager
    def of(self, *functions, expect=None, **spec):
        """A tracer for the length of the block. Its summary then replaces what is yielded."""
        tracer = self.attach(*functions, **spec)
        yield tracer
        tracer.update(self.detach(tracer, **(expect or {})))


@contextlib.contextmanager
def delivery():
    """The flags with which vmm delivers every record to a trace.dat."""
    with tempfile.TemporaryDirectory() as folder:
        yield ["-o", Path(folder, "trace.dat"), "--on-full", "wait", "--max-overhead", "100"]


@contextlib.contextmanager
def attached(guest):
    """The ring holds a whole measurement, so that no waiting is counted."""
    with delivery() as flags, guest.attach(*flags, "--ring-size", "16M", socket=True,
                                           output=False) as vmm:
        yield Tracing(vmm)
        if vmm.stop():
            raise Failure(vmm.report())


def settle(guest):
    """Waits out the work that the kernel goes on with after it has started init."""
    guest.out("n=0; while [ $n -lt 5 ]; do sleep 0.1; read -r _ _ _ running _ </proc/loadavg; "
              "[ ${running%/*} = 1 ] && n=$((n + 1)) || n=0; done")


@contextlib.contextmanager
def launched(arch, cpus, qemu=()):
    """Yields a guest under QEMU, with KVM where that works, and its Tracing."""
    with delivery() as flags, rig.LaunchedGuest(kernel(arch), "--backend", "qemu", "--cpus", cpus,
                                                *flags, socket=True, output=False,
                                                qemu=qemu) as guest:
        guest.wait_for_shell()
        settle(guest)
        yield guest, Tracing(guest.vmm)
        guest.assert_clean_log()


def call_cost(guest, calls=CALLS, rounds=ROUNDS, call="readahead"):
    """Nanoseconds, or under ICOUNT instructions, in the round that was disturbed least."""
    return guest.workload(
        f"bench --call {call} --count {calls} --rounds {rounds}")[0]["ns_per_call"]


def in_turns(measure, *tracers, turns=5):
    """For each tracer, a result without it and one with it from each turn.

    `tracers` make context managers. A shared host's speed drifts by more than some of the
    differences, so each result is taken between two without a tracer, of which the better counts.
    """
    results, before = [[] for _ in tracers], measure()
    for _ in range(turns):
        for own, tracer in zip(results, tracers):
            with tracer():
                traced = measure()
            after = measure()
            own.append((min(before, after), traced))
            before = after
    return results


def added_in_turns(measure, *tracers, turns=5):
    return [Median(traced - untraced for untraced, traced in own)
            for own in in_turns(measure, *tracers, turns=turns)]


def seconds(action):
    """How long it takes, and its result."""
    start = time.monotonic()
    result = action()
    return time.monotonic() - start, result


def core_percent(process, duration=10, pass_time=lambda: time.sleep(0.1)):
    """What a process and its descendants take of one host core, over so many seconds."""
    def used():
        return sum(int(file.read_text().split()[0]) for pid in process.family()
                   for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))

    before, start = used(), time.monotonic()
    while time.monotonic() - start < duration:
        pass_time()
    return (used() - before) / (time.monotonic() - start) / 1e7


def memory_mib(pid, field):
    """A field of the process's status."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)[1]) / 1024

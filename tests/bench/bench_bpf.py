"""BPF tools on the host, attached to a QEMU with private RAM, beside the same tool in the guest."""

import contextlib
import statistics

import rig
from measuring import (FUNCTION, ROUNDS, Failure, attached, call_cost, kernel, least_with, seconds,
                       settle)
from rig import bpf_tool
from table import Row

CALLS = 1000
ENTRY = f"fentry:{FUNCTION} {{ @ = count() }}"
# It fires once in each of the calls that are timed.
EVENT = "tracepoint:raw_syscalls:sys_enter { @ = count() }"
FIRST_EVENT = 'tracepoint:sched:sched_switch { printf("first\\n"); exit() }'


def check_count(maps):
    if maps.get("@", 0) < ROUNDS * CALLS:
        raise Failure(f"bpftrace has missed calls: {maps}")


@contextlib.contextmanager
def outside(tracing, script):
    with bpf_tool.Bpftrace(tracing.vmm, script) as tool:
        yield
        check_count(tool.maps())


@contextlib.contextmanager
def inside(guest, script):
    guest.out("rm -f /tmp/out\n"
              f"bpftrace -B none -f json -e '{bpf_tool.READY}{script}' >/tmp/out &\n"
              "until grep -qs ready /tmp/out || ! kill -0 $!; do sleep 0.2; done")
    yield
    check_count(bpf_tool.maps_in(guest.out("kill $!; wait $!; cat /tmp/out")))


def added(guest, *tracers):
    """Microseconds for a call."""
    plain, *others = least_with(lambda: call_cost(guest, CALLS), *tracers)
    return [(other - plain) / 1000 for other in others]


def first_event_outside(guest):
    took, tool = seconds(lambda: bpf_tool.Tool(guest, "bpftrace", "-e", FIRST_EVENT, ready="first",
                                               flags=()))
    with tool:
        tool.wait()
    return took


def beside_the_guests_own():
    with rig.debian_guest(cpus=1) as guest:
        settle(guest)
        with attached(guest) as tracing:
            ours, theirs = added(guest, lambda: outside(tracing, ENTRY),
                                 lambda: inside(guest, ENTRY))
        yield Row("A bpftrace count, Debian system", ours, "µs", "inside", theirs)
        starts = [(first_event_outside(guest),
                   seconds(lambda: guest.out(f"bpftrace -e '{FIRST_EVENT}'"))[0]) for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*starts))
    yield Row("bpftrace's first event", ours, "s", "inside", theirs, at_most=round(theirs + 2, 1))


def rows(arch):
    with rig.PlainGuest(kernel(arch), cpus=1) as guest:
        settle(guest)
        with attached(guest) as tracing:
            plain, entry, event = added(guest, lambda: tracing.of(FUNCTION, via="hypercall"),
                                        lambda: outside(tracing, ENTRY),
                                        lambda: outside(tracing, EVENT))
    yield Row("A bpftrace count at an fentry", entry, "µs", "a plain hypercall", plain)
    yield Row("The same at a classic tracepoint", event, "µs", "a plain hypercall", plain,
              share="2")
    if arch == "x86_64":
        yield from beside_the_guests_own()

"""BPF tools on the host, attached to a QEMU with private RAM, beside the same tool in the guest."""

import contextlib

import questions
import rig
from measuring import (FUNCTION, ROUNDS, Failure, added_in_turns, attached, call_cost, kernel,
                       seconds, settle)
from rig import bpf_tool
from table import Median, Row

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
    with questions.bpftrace(guest, script) as said:
        yield
    check_count(bpf_tool.maps_in(said[0]))


def added(guest, *tracers):
    """Microseconds for a call."""
    return added_in_turns(lambda: call_cost(guest, CALLS) / 1000, *tracers, turns=3)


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
    ours, theirs = map(Median, zip(*starts))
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

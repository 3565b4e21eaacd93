"""The guest's own tracers and ours on one function, in either order: both count every call."""

import re
from typing import NamedTuple

import pytest

import rig
from rig.tracing import EXACT, traced

PROBE = "ksys_readahead"
CALLS = 20
BOTH_CPUS = 2 * CALLS
KPROBES_OFF = "echo 0 >events/kprobes/enable && echo >kprobe_events"


class GuestTracer(NamedTuple):
    """Commands in tracefs. `count` prints the calls so far."""

    on: str
    count: str
    off: str


def ftrace(tracer, functions, count):
    return GuestTracer(f"echo {functions} >set_ftrace_filter && echo {tracer} >current_tracer",
                       count, "echo nop >current_tracer")


# Looking up names is slow under emulation, so the filter goes by number and a big trace is raw.
TRACERS = {
    "function": ftrace("function", "$number", f"grep -c ' {PROBE} ' trace"),
    "function_graph": ftrace("function_graph", "$number", f"grep -c ' {PROBE}(' trace"),
    "kprobes": GuestTracer(
        f"echo 'p:in {PROBE}' >kprobe_events && echo 'r:out {PROBE}' >>kprobe_events && "
        "echo 1 >events/kprobes/enable",
        "[ $(grep -c ' in: ' trace) = $(grep -c ' out: ' trace) ] && grep -c ' in: ' trace",
        KPROBES_OFF),
}
ALL_FUNCTIONS = ftrace("function", "", "echo 1 >options/raw; "
                       "grep -cE \" ($sites) [0-9a-f]+$\" trace; echo 0 >options/raw")


def kprobe_at(offset):
    """The kernels that need this count such hits but, with or without us, list none."""
    return GuestTracer(f"echo 'p:in {PROBE}+{offset}' >kprobe_events && "
                       "echo 1 >events/kprobes/enable; before=0",
                       "read name hits misses <kprobe_profile; "
                       "echo $((hits - before)); before=$hits",
                       KPROBES_OFF)


def has_sites_of_two_instructions(kernel):
    """Such a kernel refuses a kprobe at the start of any function."""
    return kernel.arch == "riscv64" and "CONFIG_DYNAMIC_FTRACE_WITH_CALL_OPS" not in kernel.config


EACH_CPU = [("arm64-trixie-backports", "launched"), ("riscv64-trixie", "launched"),
            ("x86_64-trixie-backports", "attached")]
EACH_LAYOUT = [*EACH_CPU, ("arm64-bookworm", "attached"), ("riscv64-trixie-backports", "attached")]


def on_guests(usual):
    return pytest.mark.parametrize("kernel, way", [
        pytest.param(name, way, marks=[] if (name, way) in usual else [pytest.mark.long])
        for name in rig.ALL for way in ("attached", "launched")], indirect=True, scope="module")


@pytest.fixture(scope="module")
def way(request):
    return request.param


@pytest.fixture(scope="module")
def guest(kernel, way):
    launched = way == "launched"
    guest = rig.LaunchedGuest(kernel, socket=True) if launched else rig.RestoredGuest(kernel)
    with guest:
        if not launched:
            guest.vmm = guest.attach(*EXACT, socket=True)
        address = int(guest.out(f"grep -m 1 ' {PROBE}$' /proc/kallsyms").split()[0], 16)
        guest.out("cd /sys/kernel/tracing; echo 0 >tracing_on; echo 16384 >buffer_size_kb; "
                  f"number=$(grep -m 1 -nx {PROBE} available_filter_functions | cut -d: -f1); "
                  f"sites='{address:x}|{address + 4:x}|{address + 8:x}'")
        yield guest
        guest.assert_clean_log()


def counted_by(guest, theirs):
    guest.out(f"echo >trace; echo 1 >tracing_on; workload calls --count {CALLS}; "
              "echo 0 >tracing_on")
    return int(guest.sh(theirs.count).output or -1)


def assert_saw(ours, rounds):
    returns = ours.of("return")
    assert (len(ours.of("entry")), len(returns)) == (rounds * BOTH_CPUS,) * 2, ours.notices
    assert {event["err"] for event in returns} == {"EBADF"}
    # A kretprobe that comes before the site has already replaced the return address.
    for caller in {event["caller"] for event in returns}:
        assert re.search("sys_readahead|syscall|sys_call|kretprobe|rethook", caller)
    assert not ours.summary["lost"] and not ours.notices


def assert_we_yield_to(guest, theirs):
    guest.out(theirs.on)
    with traced(guest.vmm, PROBE) as ours:
        assert counted_by(guest, theirs) == BOTH_CPUS
    guest.out(theirs.off)
    assert [notice["kind"] for notice in ours.notices] == ["yielded"]
    assert not ours.summary["complete"]


def assert_both_count_in_either_order(guest, theirs):
    with traced(guest.vmm, PROBE, ret=True) as ours:
        guest.out(theirs.on)
        assert counted_by(guest, theirs) == BOTH_CPUS
    assert_saw(ours, 1)
    assert counted_by(guest, theirs) == BOTH_CPUS

    with traced(guest.vmm, PROBE, ret=True) as ours:
        assert counted_by(guest, theirs) == BOTH_CPUS
        guest.out(theirs.off)
        guest.workload(f"calls --count {CALLS}")
    assert_saw(ours, 2)
    guest.assert_clean_log()


@on_guests(EACH_LAYOUT)
@pytest.mark.parametrize("name", TRACERS)
def test_both_sides_count_exactly_in_either_order(guest, kernel, name):
    theirs = TRACERS[name]
    if name == "kprobes" and has_sites_of_two_instructions(kernel):
        theirs = kprobe_at(8)
        assert_we_yield_to(guest, kprobe_at(4))
    assert_both_count_in_either_order(guest, theirs)


@on_guests(EACH_CPU)
@pytest.mark.usually_on("arm64")
def test_they_do_so_while_the_guest_traces_all_functions(guest):
    assert_both_count_in_either_order(guest, ALL_FUNCTIONS)


@on_guests(EACH_LAYOUT)
def test_the_guests_ftrace_works_after_both_have_left(guest):
    theirs = TRACERS["function"]
    guest.out(theirs.on)
    assert counted_by(guest, theirs) == BOTH_CPUS
    guest.out(theirs.off)

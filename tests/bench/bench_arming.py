"""Turning every site on and off in an attached guest. Neither side records meanwhile."""

import rig
from ftrace import Ftrace
from measuring import FUNCTION, attached, kernel, seconds, settle
from table import Median, Row

GUESTS = 5


def measure(arch, ticks):
    """In a fresh guest, where each side has allocated its buffers before it is timed."""
    with rig.PlainGuest(kernel(arch)) as guest:
        settle(guest)
        if ticks:
            guest.out("workload sleep --ms 10 --count 100000 >/dev/null & true")
        with attached(guest) as tracing:
            tracing.detach(tracing.attach(FUNCTION))
            arming, tracer = seconds(lambda: tracing.attach("*", count=True))
            removing, _ = seconds(lambda: tracing.detach(tracer))
        ftrace = Ftrace(guest)
        ftrace.sh("echo 0 >tracing_on; echo 1408 >buffer_size_kb")
        on, off = (seconds(lambda: ftrace.sh(f"echo {name} >current_tracer"))[0]
                   for name in ("function", "nop"))
        guest.assert_clean_log()
    return tracer["sites"], arming, on, removing, off


def medians(arch, ticks):
    return map(Median, zip(*(measure(arch, ticks) for _ in range(GUESTS))))


def rows(arch):
    sites, arming, on, removing, off = medians(arch, ticks=True)
    yield Row(f"Arming {sites:,.0f} sites", arming, "s", "`function`", on, share="1", at_most=2)
    yield Row("Removing them", removing, "s", "`nop`", off, share="1", at_most=2)
    # The wait for the next tick depends on the guest's timers alone, so this ratio does not repeat.
    _, arming, on, _, _ = medians(arch, ticks=False)
    yield Row("Arming them in an idle guest", arming, "s", "`function`", on, at_most=2)

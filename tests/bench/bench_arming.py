"""Turning every site on and off in an attached guest. Neither side records meanwhile."""

import statistics

import rig
from ftrace import Ftrace
from measuring import FUNCTION, attached, kernel, seconds, settle
from table import Row

GUESTS = 5


def measure(arch):
    """In a fresh guest, where each side has allocated its buffers before it is timed."""
    with rig.PlainGuest(kernel(arch)) as guest:
        settle(guest)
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


def rows(arch):
    sites, arming, on, removing, off = map(statistics.median_low,
                                           zip(*(measure(arch) for _ in range(GUESTS))))
    yield Row(f"Arming {sites:,} sites", arming, "s", "`function`", on, share="1", at_most=2)
    yield Row("Removing them", removing, "s", "`nop`", off, share="1", at_most=2)

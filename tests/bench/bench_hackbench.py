"""How much longer hackbench takes with every function, or every tracepoint, recorded."""

import os

from ftrace import Ftrace
from measuring import ICOUNT, in_turns, launched
from table import Median, Row

# One host core is left for the reader of the records.
CPUS = max(1, min(2, len(os.sched_getaffinity(0)) - 1))


def compare(guest, tracing, unit, rounds, turns, shares=(None, None)):
    def hackbench():
        return min(guest.workload("hackbench --count 20")[0]["ns"] for _ in range(rounds))

    ftrace = Ftrace(guest)
    functions, function, tracepoints, events = (
        Median(100 * (traced / untraced - 1) for untraced, traced in own) for own in in_turns(
            hackbench, lambda: tracing.of("*"), lambda: ftrace.tracer("function"),
            lambda: tracing.of("tp:*"), ftrace.all_events, turns=turns))
    yield Row("hackbench, every function", functions, unit, "`function`", function, shares[0])
    yield Row("hackbench, every tracepoint", tracepoints, unit, "all events", events, shares[1])


def rows(arch):
    """An emulator's times say more about it than about us, so only instructions have targets."""
    with launched(arch, CPUS) as (guest, tracing):
        yield from compare(guest, tracing, "% more time", rounds=2, turns=3)
    with launched(arch, 1, ICOUNT) as (guest, tracing):
        yield from compare(guest, tracing, "% more instructions", rounds=2, turns=1,
                           shares=("1/3", "1/2"))

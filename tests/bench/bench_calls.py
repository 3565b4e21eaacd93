"""Wall time that a tracer adds to a call, while vmm writes the records on another core."""

import questions
import rig
from ftrace import Ftrace
from measuring import FUNCTION, added_in_turns, attached, call_cost, kernel, settle
from table import Row

# Short rounds have the best chance of an undisturbed host.
CALLS = 1000
ROUNDS = 30


def bare_calls(guest, tracing, ftrace):
    entry, function, both, graph, count = added_in_turns(
        lambda: call_cost(guest, CALLS, ROUNDS), lambda: tracing.of(FUNCTION),
        lambda: ftrace.tracer("function", FUNCTION), lambda: tracing.of(FUNCTION, ret=True),
        lambda: ftrace.tracer("function_graph", FUNCTION), lambda: tracing.of(FUNCTION, count=True))
    yield Row("Entry with arguments", entry, "ns", "`function`", function)
    yield Row("Entry and return", both, "ns", "`function_graph`", graph)
    yield Row("`--count`", count, "ns")


def compared(guest, tracing, question, name, *peer):
    ours, *theirs = added_in_turns(lambda: call_cost(guest, CALLS, ROUNDS, question.call),
                                   lambda: question.asked(tracing, CALLS * ROUNDS), *peer)
    return Row(question.what, ours, "ns", *([name, *theirs, "1"] if peer else []))


def rows(arch):
    with rig.PlainGuest(kernel(arch), cpus=1) as guest, attached(guest) as tracing:
        ftrace = Ftrace(guest)
        ftrace.look_up(FUNCTION)
        settle(guest)
        yield from bare_calls(guest, tracing, ftrace)
        for question in questions.STRING, questions.FIELD:
            peer = [lambda: ftrace.kprobe(question.kprobe(tracing), CALLS * ROUNDS)]
            yield compared(guest, tracing, question, "kprobe event",
                           *(peer if arch in questions.WITH_KPROBES else []))
        guest.assert_clean_log()
    if arch == "x86_64":
        with rig.debian_guest(cpus=1) as guest, attached(guest) as tracing:
            settle(guest)
            for question in questions.STRING, questions.FIELD:
                row = compared(guest, tracing, question, "bpftrace",
                               lambda: question.of_bpftrace(guest))
                row.what += ", Debian system"
                yield row

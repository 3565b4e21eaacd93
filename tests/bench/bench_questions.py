"""Guest instructions of tracers that read or test something, beside the guest's own ftrace."""

import statistics

import questions
import rig
from bench_instructions import ALL, UNIT, Counter
from ftrace import Ftrace
from measuring import ICOUNT, Failure, attached, kernel
from table import Row

LOAD = "readahead", "pread", "open"


def added_to_load(counters):
    return statistics.mean(counter.added() for counter in counters.values())


def all_system_calls(tracing, counters):
    with tracing.of("sys:*") as tracer:
        added = added_to_load(counters)
    if tracer["delivered"] < len(LOAD) * ALL:
        raise Failure(f"system calls are missing: {tracer}")
    return added


def rows(arch):
    with rig.PlainGuest(kernel(arch), cpus=1, qemu=ICOUNT) as guest:
        ftrace = Ftrace(guest)
        ftrace.look_up(questions.STACK.function)
        counters = {call: Counter(guest, call) for call in LOAD}
        with attached(guest) as tracing:
            for question in questions.ALL:
                counter = counters[question.call]
                row = Row(question.what, counter.added_by(question.asked(tracing, ALL)), UNIT)
                if question.fetch and arch in questions.WITH_KPROBES:
                    row.peer, peer = "kprobe event", ftrace.kprobe(question.kprobe(tracing), ALL)
                elif question is questions.STACK:
                    row.peer, peer = "`func_stack_trace`", ftrace.stacks(question.function, ALL)
                if row.peer:
                    row.theirs, row.share = counter.added_by(peer), question.share
                yield row
            with ftrace.events("'syscalls:*'", at_least=2 * len(LOAD) * ALL):
                theirs = added_to_load(counters)
            yield Row("`sys:*`", all_system_calls(tracing, counters), UNIT, "`syscalls` events",
                      theirs, share="1/2")
        guest.assert_clean_log()

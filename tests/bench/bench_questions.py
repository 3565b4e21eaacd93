"""Guest instructions of tracers that read or test something, beside the guest's own ftrace."""

import questions
import rig
from bench_instructions import ALL, UNIT, Counter
from ftrace import Ftrace
from measuring import ICOUNT, attached, kernel
from table import Row


def rows(arch):
    with rig.PlainGuest(kernel(arch), cpus=1, qemu=ICOUNT) as guest:
        ftrace = Ftrace(guest)
        ftrace.look_up(questions.STACK.function)
        counters = {call: Counter(guest, call) for call in {each.call for each in questions.ALL}}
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
        guest.assert_clean_log()

"""Guest instructions that a tracer adds to a call."""

import rig
from ftrace import Ftrace
from measuring import (CALLS, FUNCTION, ICOUNT, OTHER_FUNCTION, ROUNDS, attached, call_cost,
                       kernel, settle)
from table import Row

UNIT = "instructions"
ALL = CALLS * ROUNDS
EVENT = "raw_syscalls:sys_enter"


class Counter:
    """Made before any tracer has touched the guest."""

    def __init__(self, guest, call="readahead"):
        self.guest = guest
        self.call = call
        settle(guest)
        self.untraced = call_cost(guest, call=call)

    def added(self):
        return round(call_cost(self.guest, call=self.call) - self.untraced)

    def added_by(self, tracer):
        with tracer:
            return self.added()

    def delivering(self, tracing, **spec):
        return self.added_by(tracing.of(FUNCTION, expect={"delivered": ALL}, **spec))

    def rejecting(self, tracing, condition):
        return self.added_by(tracing.of(FUNCTION, expect={"filtered": ALL}, **{"if": condition}))


def rows(arch):
    with rig.PlainGuest(kernel(arch), cpus=1, qemu=ICOUNT) as guest:
        ftrace = Ftrace(guest)
        ftrace.look_up(FUNCTION)
        counter = Counter(guest)
        function = counter.added_by(ftrace.tracer("function", FUNCTION, ALL))
        graph = counter.added_by(ftrace.tracer("function_graph", FUNCTION, 2 * ALL))
        call = counter.added_by(ftrace.events("sys_enter_readahead", "sys_exit_readahead",
                                              at_least=2 * ALL))
        event = counter.added_by(ftrace.events(EVENT, at_least=ALL))
        with attached(guest) as tracing:
            yield Row("Entry with arguments", counter.delivering(tracing), UNIT,
                      "`function`", function, share="1/12")
            yield Row("Entry and return", counter.delivering(tracing, ret=True), UNIT,
                      "`function_graph`", graph, share="1/15")
            yield Row("`--count`", counter.delivering(tracing, count=True), UNIT, at_most=25)
            for condition in ("fd == 3", "pid == 1"):
                yield Row(f"Rejected by `--if '{condition}'`",
                          counter.rejecting(tracing, condition), UNIT, at_most=30)
            yield Row("`sys:`, with the result",
                      counter.added_by(tracing.of("sys:readahead", expect={"delivered": ALL})),
                      UNIT, "`syscalls` events", call, share="1/2")
            yield Row("`sys:`, `--count`", counter.added_by(
                tracing.of("sys:readahead", expect={"delivered": ALL}, count=True)), UNIT)
            yield Row("An event with its fields", counter.added_by(tracing.of(EVENT)), UNIT,
                      "the same event", event)
            yield Row("Another function traced", counter.added_by(tracing.of(OTHER_FUNCTION)), UNIT,
                      at_most=0)
            yield Row("Attached, no tracer", counter.added(), UNIT, at_most=0)
        guest.assert_clean_log()

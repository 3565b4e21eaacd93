"""The guest's own kprobe events, as an oracle."""

import contextlib

TRACEFS = "/sys/kernel/tracing"


@contextlib.contextmanager
def kprobe_events(guest, definitions, condition, stacks=False):
    """Has these events on, with an empty trace. `condition` is a filter of tracefs."""
    for definition in definitions:
        guest.out(f"echo '{definition}' >>{TRACEFS}/kprobe_events")
    try:
        guest.out(f"(cd {TRACEFS}; echo >trace && echo '{condition}' >events/kprobes/filter && "
                  f"echo {stacks:d} >options/stacktrace && echo 1 >events/kprobes/enable)")
        yield
    finally:
        guest.out(f"(cd {TRACEFS}; echo 0 >events/kprobes/enable && echo >kprobe_events)")

"""Attaching to a guest that was not prepared for it: time, pauses, memory, and cost at rest."""

import time

import rig
from measuring import attached, core_percent, kernel, memory_mib
from rig.inspection import pauses_of
from table import Row

SITES = 100


def first_event(guest, size, limit):
    """The timer's function runs on an idle guest too."""
    began = time.monotonic()
    with rig.Vmm("--qmp", guest.qmp, "--format", "jsonl", "--trace", "hrtimer_interrupt",
                 output=False) as vmm:
        vmm.out.expect('"type":"entry"')
        yield Row(f"Start to first event, {size} GiB guest", time.monotonic() - began, "s",
                  at_most=limit)
        yield Row(f"Memory of vmm, {size} GiB guest", memory_mib(vmm.pid, "VmHWM"), "MiB",
                  at_most=100)
        vmm.stop()


def paused_ms(guest, action):
    with pauses_of(guest) as pauses:
        result = action()
    return sum(pauses) * 1000, result


def rows(arch):
    with rig.PlainGuest(kernel(arch), memory="8G") as guest:
        yield from first_event(guest, 8, limit=2)
    with rig.PlainGuest(kernel(arch), memory="1G") as guest:
        yield from first_event(guest, 1, limit=1)
        with attached(guest) as tracing:
            names = sorted({site["fn"] for site in tracing.client.call(
                "functions.list", pattern="tcp_*")})[:SITES]
            for what in f"first tracer of a vmm, {SITES} sites", f"{SITES} sites":
                paused, tracer = paused_ms(guest, lambda: tracing.attach(*names))
                yield Row(f"Guest paused to arm {what}", paused, "ms")
                tracing.detach(tracer)
            yield Row("Host core used, attached with no tracer", core_percent(tracing.vmm), "%",
                      at_most=1)

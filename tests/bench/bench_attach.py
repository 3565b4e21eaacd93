"""Attaching to a guest that was not prepared for it: time, pauses, memory, and cost at rest."""

import time
from pathlib import Path

import rig
from measuring import attached, kernel, memory_mib, seconds
from rig.inspection import pauses_of
from table import Row

SITES = 100
REST = 10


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


def cpu_ns(vmm):
    return sum(int(file.read_text().split()[0]) for pid in vmm.family()
               for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))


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
                yield Row(f"Guest paused to arm {what}", paused, "ms", at_most=10)
                tracing.detach(tracer)
            before = cpu_ns(tracing.vmm)
            rest, _ = seconds(lambda: time.sleep(REST))
            yield Row("Host core used, attached with no tracer",
                      (cpu_ns(tracing.vmm) - before) / rest / 1e7, "%", at_most=1)

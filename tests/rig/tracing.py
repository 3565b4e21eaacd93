"""Tracers that a test attaches for the length of a `with` block, and the code that they patch."""

import contextlib
import functools
from types import SimpleNamespace

from .vmm import of_type

# With these, an attached guest loses no call, however slow the host is.
EXACT = ("--on-full", "wait", "--max-overhead", "100")
SYSCALL_PREFIXES = {"arm64": "__arm64_sys_", "riscv64": "__riscv_sys_", "x86_64": "__x64_sys_"}


def syscall(kernel, name):
    """The kernel function of a system call."""
    return SYSCALL_PREFIXES[kernel.arch] + name


@functools.cache
def addresses_of(guest, names):
    lines = guest.out(f"grep -Fw {' '.join(f'-e {name}' for name in names)} /proc/kallsyms")
    found = {words[2]: int(words[0], 16) for words in map(str.split, lines.splitlines())}
    return [found[name] for name in names]


def code_of(guest, *names, size=16):
    """Each function's literal and first instructions, as a PlainGuest's QEMU sees them.

    The addresses are looked up once, so the guest must not reboot.
    """
    return [guest.monitor.read(address - 8, 8 + size) for address in addresses_of(guest, names)]


@contextlib.contextmanager
def traced(vmm, *functions, on_full="drop", **spec):
    """Yields an object with `id` and `client`; after the block also `summary` and `of(type)`.

    `when` stands for the key "if". `on_full` is for the subscription.
    """
    if "when" in spec:
        spec["if"] = spec.pop("when")
    with vmm.client() as client:
        tracer = SimpleNamespace(client=client)
        client.call("events.subscribe", tracers="own", on_full=on_full)
        tracer.id = client.call("tracer.attach", spec, functions=list(functions))["id"]
        yield tracer
        if "limit" in spec:
            tracer.summary = client.wait_for_event(type="summary", tracer=tracer.id)
        else:
            tracer.summary = client.call("tracer.detach", id=tracer.id)
    tracer.events = [event for event in client.events if event.get("tracer") == tracer.id]
    tracer.notices = of_type(client.events, "notice")
    tracer.of = lambda kind, **fields: of_type(tracer.events, kind, **fields)
    summary = tracer.summary
    assert summary["hits"] == summary["delivered"] + summary["filtered"] + summary["lost"]

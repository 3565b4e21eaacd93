"""A BPF tool that runs against a guest for the length of a `with` block."""

import json

from . import bpf
from .process import Process, RigError
from .tracing import EXACT
from .vmm import VMM, VMMCTL, Vmm

# bpftrace prints what its BEGIN has sent only when all its probes are attached.
READY = 'BEGIN { printf("ready\\n") } '


class Tool(Process):
    """On a PlainGuest, or through a Vmm's socket. It prints `ready` once it has attached."""

    def __init__(self, guest, *command, suite="trixie", flags=EXACT, ready=r"\S"):
        way = ([VMMCTL, "--socket", guest.socket, "bpf"] if isinstance(guest, Vmm)
               else [VMM, "--qmp", guest.qmp, *flags, "--bpf"])
        super().__init__(*way, "stdbuf", "-oL", *command, env=bpf.tools(suite))
        try:
            self.out.expect(ready)
        except RigError as error:
            raise RigError(f"{error}\n{self.report()}") from None

    def finish(self):
        """Its output after Ctrl-C."""
        if self.stop():
            raise RigError(self.report())
        return self.stdout


class Bpftrace(Tool):
    def __init__(self, guest, script, **options):
        super().__init__(guest, "bpftrace", "-f", "json", "-e", READY + script, ready="ready",
                         **options)

    def maps(self):
        found = maps_in(self.finish())
        if "incomplete" in self.stderr:
            raise RigError(self.report())
        return found


def maps_in(output):
    """From bpftrace's JSON."""
    lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    return {name: value for line in lines if line["type"] in ("map", "hist", "stats")
            for name, value in line["data"].items()}


def run(guest, *command, suite="trixie", flags=EXACT):
    """To its own end."""
    with Tool(guest, *command, suite=suite, flags=flags, ready="") as tool:
        tool.wait()
    return tool

"""Running build/vmm, and reading what it writes."""

import json
import shutil
import subprocess
from pathlib import Path

from .control import Client
from .emulators import choose_emulator
from .guest import Guest
from .process import BUILD, DEADLINE, Process, RigError, short_folder

VMM = BUILD / "vmm"
VMMCTL = BUILD / "vmmctl"


def parse_jsonl(text):
    """Lines end at a newline only: JSON strings may hold Unicode's other line breaks."""
    return [json.loads(line) for line in text.split("\n") if line]


def read_jsonl(path):
    """The whole lines of a file, which may still be growing."""
    data = Path(path).read_bytes()
    return parse_jsonl(data[:data.rfind(b"\n") + 1].decode())


def of_type(events, kind, /, **fields):
    """The events of one type that have these fields."""
    return [event for event in events if event["type"] == kind and fields.items() <= event.items()]


def run(*arguments, program=VMM, timeout=DEADLINE, **options):
    """Runs vmm with just these arguments. Returns the Process: `status`, `stdout`, `stderr`."""
    with Process(program, *arguments, stdin=subprocess.DEVNULL, **options) as process:
        process.wait(timeout)
    return process


class Vmm(Process):
    """A running vmm that writes JSON lines to `output` and, with socket=True, serves `socket`.

    With output=False the rig adds no -o. `bpf` is the command of a tool.
    """

    def __init__(self, *arguments, socket=False, output=True, qemu=(), program=(VMM,), bpf=(),
                 **options):
        self.folder = short_folder()
        self.output = self.folder / "out.jsonl"
        self.socket = self.folder / "control" if socket else None
        self._clients = []
        super().__init__(*program, *arguments, *(["-o", self.output] if output else []),
                         *(["--socket", self.socket] if socket else []),
                         *(["--", *qemu] if qemu else []), *(["--bpf", *bpf] if bpf else []),
                         **options)

    def wait_for_tracing(self, timeout=DEADLINE):
        self.err.expect(r"^vmm: tracing", timeout=timeout)

    def wait_for_socket(self, timeout=DEADLINE):
        self.err.expect(r"^vmm: listening", timeout=timeout)

    def wait_until_ready(self, timeout=DEADLINE):
        if self.socket:
            self.wait_for_socket(timeout)
        if "--trace" in self.command:
            self.wait_for_tracing(timeout)

    def client(self):
        """A new connection to the control socket."""
        self.wait_for_socket()
        self._clients.append(Client(self.socket))
        return self._clients[-1]

    def events(self):
        """What `output` holds so far. It is complete after `wait` or `stop`."""
        return read_jsonl(self.output)

    def finish(self):
        """Stops it, which must go well, and returns the events."""
        if self.stop():
            raise RigError(self.report())
        return self.events()

    def close(self):
        for client in self._clients:
            client.close()
        super().close()
        shutil.rmtree(self.folder, ignore_errors=True)


class LaunchedGuest(Guest):
    """A guest that vmm launches with these further arguments. `vmm` is its Vmm.

    It returns at once, so that --paused works; the first `sh` waits for the boot. With `run`, the
    guest runs those commands (no double quotes) instead of a shell, and powers off.
    """

    def __init__(self, kernel, *arguments, append="", run=None, kpti=False, disks=(), **options):
        super().__init__(kernel, len(disks))
        if "program" not in options:
            options["env"], firmware = choose_emulator(kernel, options.get("env"))
            options["qemu"] = [*firmware, *options.get("qemu", ())]
        if run is not None:
            append += f' run="{run}"'
        drives = [word for disk in [*disks, self._transfer_file] for word in ("--disk", disk)]
        self.vmm = self.process = Vmm(
            "--kernel", kernel.vmlinuz, "--initrd", kernel.initrd,
            "--append", kernel.command_line(append, kpti), *drives, *arguments, **options)

    def wait_for_shell(self, start=0, timeout=DEADLINE):
        try:
            super().wait_for_shell(start, timeout)
        except RigError as error:
            armed = "after" if "vmm: tracing" in self.vmm.stderr else "before"
            raise RigError(f"{self.kernel} gave no shell, {armed} vmm had armed its tracers: "
                           f"{error}\nvmm said:\n{self.vmm.err.tail()}") from None

    def finish(self, timeout=DEADLINE):
        """Checks the log, powers off, checks for status 0 and the log again. Returns the events."""
        self.assert_clean_log()
        status = self.power_off(timeout)
        if status != 0:
            raise RigError(f"vmm failed at power-off:\n{self.vmm.report()}")
        self.assert_clean_log()
        return self.vmm.events()

"""The machine interface without the tracer, through the program in tests/machine."""

import json
from pathlib import Path

import pytest

from .emulators import choose_emulator
from .guest import Guest
from .process import BUILD, CHECKOUT, Process, RigError, wait_until

DRIVER = BUILD / "rig/machine-driver"
RETURN_ZERO = {"arm64": "000080d2c0035fd6", "riscv64": "1305000067800000", "x86_64": "31c0c3"}


class MachineError(RigError):
    """A call failed. `kind` is as the control socket would name it."""

    def __init__(self, reply):
        super().__init__(reply["error"])
        self.kind = reply["kind"]


class Machine(Process):
    """machine_open() with these fields of its configuration. `through` is a command to run in."""

    def __init__(self, *words, qemu=(), env=None, cwd=None, through=(), program=DRIVER, **config):
        self.ns = 0  # how long the last call took
        self._position = 0
        super().__init__(*through, program, *(f"{key}={value}" for key, value in config.items()),
                         *words, *(["--", *qemu] if qemu else []), env=env, cwd=cwd)
        self.reply()

    def reply(self):
        match = self.err.expect(r"^@(\{.*\})\r?\n", self._position)
        self._position = match.end()
        reply = json.loads(match[1])
        if "error" in reply:
            raise MachineError(reply)
        self.ns = reply["ns"]
        return reply["result"]

    def start(self, *words):
        """Begins a call, whose result `reply` gives."""
        self.write(f"@{' '.join(w.hex() if isinstance(w, bytes) else str(w) for w in words)}\n")

    def call(self, *words):
        self.start(*words)
        return self.reply()

    def read(self, address, size):
        return bytes.fromhex(self.call("read", address, size))

    def patch(self, address, code, *repetition):
        self.call("pause")
        self.call("write_text", address, code, *repetition)
        self.call("resume")

    def registers(self):
        """Those of every vCPU, in one pause."""
        self.call("pause")
        found = [self.call("registers", cpu) for cpu in range(self.call("describe")["cpus"])]
        self.call("resume")
        return found

    def child(self, name):
        """The pid of the one descendant whose name starts so."""
        pid, = (pid for pid in self.family()
                if Path(f"/proc/{pid}/comm").read_text().startswith(name))
        return pid

    def wait_for_status(self, **wanted):
        wait_until(lambda: wanted.items() <= self.call("status").items(), f"a status with {wanted}")

    def finish(self):
        """machine_close(), which must leave no process behind."""
        self.start("close")
        assert self.wait() == 0


class MachineGuest(Guest):
    """A guest that `machine` has launched, on a host with KVM if `kvm`. It has not run yet."""

    def __init__(self, kernel, *words, append="", kvm=False, **options):
        super().__init__(kernel, 0)
        files = {"kernel": kernel.vmlinuz, "initrd": kernel.initrd}
        if kvm:
            host = [CHECKOUT / "tools/kvm-host", "--no-build", kernel.arch, *files.values(), "--"]
            options.update(through=host, program=DRIVER.name, backend="kvm")
            files = {key: path.name for key, path in files.items()}
        elif "through" not in options:
            options["env"], firmware = choose_emulator(kernel, options.get("env"))
            options["qemu"] = [*firmware, *options.get("qemu", ())]
        self.machine = self.process = Machine(
            *words, **files, append=kernel.command_line(append, False), **options)


def check_text_writes_are_seen(guest, machine, function):
    """`function` is ksys_readahead's physical address. It is hot when patched and restored."""
    def outcomes():
        return {tuple(task["outcomes"].items()) for task in guest.workload("calls --count 200")}

    patch = bytes.fromhex(RETURN_ZERO[guest.kernel.arch])
    original = machine.read(function, len(patch))
    assert outcomes() == {(("EBADF", 200),)}
    machine.patch(function, patch)
    assert outcomes() == {(("ok", 200),)}
    machine.patch(function, original)
    assert outcomes() == {(("EBADF", 200),)}


def failure_of(call, *arguments, **options):
    """The MachineError that a call must raise."""
    with pytest.raises(MachineError) as caught:
        call(*arguments, **options)
    return caught.value

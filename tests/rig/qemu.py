"""Guests as someone else would start them: plain QEMU, with nothing prepared for a tracer."""

import re
from types import SimpleNamespace

from guest_images import rootdisk

from .control import Connection
from .emulators import choose_emulator
from .guest import Guest, GuestLost
from .process import DEADLINE, Process, RigError, wait_until
from .vmm import Vmm, run

# QEMU 10's q35 firmware waits half a minute for SATA drives.
MACHINES = {
    "arm64": ("qemu-system-aarch64", "virt", "neoverse-n1", "ttyAMA0"),
    "riscv64": ("qemu-system-riscv64", "virt", "rv64", "ttyS0"),
    "x86_64": ("qemu-system-x86_64", "q35,sata=off", "qemu64", "ttyS0"),
}


class Monitor(Connection):
    """A QMP client. Its view of memory is QEMU's own, and so an oracle for ours."""

    def __init__(self, path):
        super().__init__(path)
        self.wait_for(lambda: self.received, "greeting")
        self.call("qmp_capabilities")

    def call(self, command, arguments=None, **keywords):
        reply = self.request({"execute": command, "arguments": {**(arguments or {}), **keywords}})
        if "error" in reply:
            raise RigError(f"{command}: {reply['error']}")
        return reply["return"]

    def human(self, line):
        return self.call("human-monitor-command", {"command-line": line})

    def state(self):
        """"running", "paused" and so on."""
        return self.call("query-status")["status"]

    def read(self, address, size, physical=False):
        """Virtual addresses go through vCPU 0, which under KPTI sees the kernel only when in it."""
        def attempt():
            """A riscv64 vCPU that is in its firmware, for each timer, has paging off."""
            dump = self.human(f"{'xp' if physical else 'x'} /{size}xb {address:#x}")
            data = bytes(int(byte, 16) for byte in re.findall(r" 0x([0-9a-f]{2})\b", dump))
            return len(data) == size and data

        return wait_until(attempt, f"vCPU 0 to see {size} bytes at {address:#x}")

    def physical(self, address):
        """Through vCPU 0 too, which on arm64 cannot translate a kernel's address in user mode."""
        found = wait_until(lambda: re.search(r"gpa: (\w+)", self.human(f"gva2gpa {address:#x}")),
                           f"vCPU 0 to translate {address:#x}")
        return int(found[1], 16)


class PlainGuest(Guest):
    """Boots to a shell. `qmp` is the socket for vmm; `monitor` is a second one for the test.

    `qemu` holds further arguments, `disks` raw images (vda onwards), and `env` may be qemu10().
    """

    def __init__(self, kernel, *, append="", cpus=2, memory="1G", cpu=None, machine=None,
                 kpti=False, disks=(), qemu=(), env=None, wait=True, accel="tcg"):
        super().__init__(kernel, len(disks))
        program, usual_machine, usual_cpu, console = MACHINES[kernel.arch]
        env, firmware = choose_emulator(kernel, env, cpus)
        self.qmp = self.folder / "qmp"
        self.monitor = None
        self._attached = []
        drives = [word for number, disk in enumerate([*disks, self._transfer_file]) for word in (
            "-drive", f"if=none,id=disk{number},format=raw,file={disk}",
            "-device", f"virtio-blk-pci,drive=disk{number}")]
        self.process = Process(
            program, "-nodefaults", "-display", "none", "-accel", accel,
            "-M", machine or usual_machine, "-cpu", cpu or usual_cpu, "-smp", cpus, "-m", memory,
            "-kernel", kernel.vmlinuz, "-initrd", kernel.initrd,
            "-append", f"console={console} {kernel.command_line(append, kpti)}",
            "-serial", "stdio", "-qmp", f"unix:{self.qmp},server=on,wait=off",
            "-qmp", f"unix:{self.folder}/monitor,server=on,wait=off", *drives,
            *firmware, *qemu, env=env)
        try:
            self.monitor = wait_until(self._connect, "QEMU's monitor")
            if wait:
                self.wait_for_shell()
        except RigError as error:
            self.close()
            raise GuestLost(f"{kernel} was lost while booting, with no tracer: {error}") from None

    def _connect(self):
        if self.process.status is not None:
            self.process.wait()
            raise RigError(self.process.report())
        try:
            return Monitor(self.folder / "monitor")
        except (FileNotFoundError, ConnectionRefusedError):
            return None

    def attach(self, *arguments, wait=True, **options):
        """Starts `vmm --qmp` as a Vmm, and waits until it traces and listens, if it is to."""
        vmm = Vmm("--qmp", self.qmp, *arguments, **options)
        self._attached.append(vmm)
        if wait:
            vmm.wait_until_ready(DEADLINE)
        return vmm

    def describe_silence(self):
        """An attached vmm is killed, since it holds the socket."""
        if self.process.out.ended:
            return ""
        parts = [self.monitor.human(f"info {what}") for what in ("status", "registers -a")]
        for vmm in self._attached:
            vmm.close()
        stacks, log = (run("--qmp", self.qmp, flag) for flag in ("--stacks", "--dmesg"))
        return "\n".join([*parts, stacks.stdout, stacks.stderr, log.out.tail(80)])

    def close(self):
        for vmm in self._attached:
            vmm.close()
        if self.monitor:
            self.monitor.close()
        super().close()


class DebianSystem(SimpleNamespace):
    """Stands where a Kernel does, for the real x86-64 Debian system and its own initramfs."""

    def __init__(self, variant="debian"):
        folder = rootdisk.ensure(variant)
        super().__init__(arch="x86_64", vmlinuz=folder / "vmlinuz", initrd=folder / "initrd",
                         disk=folder / "disk.img", release=(folder / "release").read_text().strip())

    def command_line(self, append, kpti):
        return ("root=/dev/vda rw loglevel=5 cryptomgr.notests systemd.show_status=false "
                f"{append}").strip()

    def __repr__(self):
        return "the Debian system"

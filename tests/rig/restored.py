"""Guests that start from a saved boot, which takes a fraction of the time of a boot."""

import contextlib
import hashlib
import os
import shlex
import shutil
import tempfile
import time
from pathlib import Path

from guest_images import cache, initramfs

from .debugger import Debugger
from .emulators import choose_emulator
from .process import RigError, wait_until
from .qemu import MACHINES, DebianSystem, PlainGuest

FOLDER = "EXOTRACE_RUN_FOLDER"
# The files that decide what a saved guest is like.
SOURCES = [Path(__file__).with_name(f"{name}.py") for name in ("guest", "qemu", "restored")]
SSTATUS, STIMECMP = 0x100, 0x14d


@contextlib.contextmanager
def run_folder():
    """A folder that one run and its workers share."""
    with tempfile.TemporaryDirectory(prefix="exotrace-run-") as folder:
        os.environ.setdefault(FOLDER, folder)
        yield


def save(guest, path):
    def is_over():
        status = guest.monitor.call("query-migrate")["status"]
        return status in ("completed", "failed") and status

    guest.monitor.call("stop")
    guest.monitor.call("migrate-set-parameters", {"max-bandwidth": 1 << 40})
    guest.monitor.call("migrate", uri=f"exec:cat >{shlex.quote(str(path))}")
    if wait_until(is_over, "the guest to be saved") != "completed":
        raise RigError(f"the guest could not be saved:\n{guest.process.report()}")
    guest.monitor.call("quit")
    guest.process.wait()


def lasting_place(kernel, options):
    """In the cache, under a name that changes with anything that the boot depends on."""
    env, firmware = choose_emulator(kernel, options.get("env"), options.get("cpus", 2))
    qemu = shutil.which(MACHINES[kernel.arch][0], path=(env or os.environ)["PATH"])
    inputs = [sorted({**options, "env": None}.items()), firmware, kernel.command_line("", False),
              kernel.initrd, initramfs.fingerprint(SOURCES),
              [(file, os.stat(file).st_mtime) for file in (qemu, kernel.vmlinuz)]]
    return cache.root() / "boots" / hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


def remove_unused(folder):
    for boot in folder.glob("[!.]*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - boot.stat().st_mtime > initramfs.STALE_SECONDS:
                shutil.rmtree(boot)


def root_disks(kernel, folder, flags=""):
    """What a system wrote to its root while it booted belongs to its saved state."""
    return [f"{folder}/root.qcow2,format=qcow2{flags}"] if kernel.disk else []


def boot_and_save(kernel, options, folder):
    if kernel.disk:
        cache.run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", kernel.disk,
                  folder / "root.qcow2")
    with PlainGuest(kernel, disks=root_disks(kernel, folder), **options) as guest:
        guest.assert_clean_log()
        save(guest, folder / "state")


def saved_boot(kernel, options):
    """A stock kernel's default boot lasts one run, so that each run meets new KASLR layouts."""
    lasting = options or kernel.disk
    folder = lasting_place(kernel, options) if lasting else Path(os.environ[FOLDER], kernel.name)
    with cache.locked(folder):
        if not folder.exists():
            remove_unused(folder.parent)
            with cache.staged(folder) as new:
                boot_and_save(kernel, options, new)
        folder.touch()
    return folder


def restart_riscv_timers(guest):
    """QEMU 7.2 does not restore them. A deadline in the past makes the kernel set the next."""
    debugger = Debugger(guest)
    debugger.set_register(debugger.number_of("riscv-csr.xml", "sstatus") - SSTATUS + STIMECMP, 0)
    guest.monitor.human("gdbserver none")


class RestoredGuest(PlainGuest):
    """A PlainGuest with these options, as it was when its shell had just come up.

    The options must be the same in each run, and so name no temporary file.
    """

    def __init__(self, kernel, **options):
        folder = saved_boot(kernel, options)
        source = f"exec:cat {shlex.quote(str(folder / 'state'))}"
        options["qemu"] = [*options.get("qemu", ()), "-incoming", source]
        super().__init__(kernel, disks=root_disks(kernel, folder, ",snapshot=on"), wait=False,
                         **options)
        wait_until(lambda: self.monitor.state() == "paused", "the guest to be restored")
        if kernel.arch == "riscv64":
            restart_riscv_timers(self)
        self.monitor.call("cont")
        self._has_shell = True


def debian_guest(variant="debian", restored=False, **options):
    """With systemd, bpftrace and trace-cmd. What it writes to its root is dropped."""
    system = DebianSystem(variant)
    guest = (RestoredGuest(system, **options) if restored
             else PlainGuest(system, disks=[f"{system.disk},snapshot=on"], **options))
    guest.put("/usr/local/bin/workload", initramfs.workload(system.arch).read_bytes())
    return guest

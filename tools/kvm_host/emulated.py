"""Boots Debian's kernel on an emulated CPU that can virtualise, and runs a job's command there."""

import argparse
import contextlib
import os
import shlex
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import List

from guest_images import cache, emulator, sysroot

from . import image

MACHINES = {
    "arm64": ("aarch64", "virt,virtualization=on,gic-version={gic}", "neoverse-n1",
              "console=ttyAMA0 kpti=0"),
    "riscv64": ("riscv64", "virt", "rv64,h=true", "console=ttyS0"),
    # Without lpj, each CPU spins for half a second to time its delay loop.
    "x86_64": ("x86_64", "q35,sata=off", "EPYC", "console=ttyS0 lpj=10000000"),
}
# A host that lasts for one command needs no hardening.
QUICK_BOOT = "mitigations=off rodata=off init_on_alloc=0 cryptomgr.notests"
POLL_SECONDS = 0.02


def escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def share(tag: str, folder: Path) -> List[str]:
    return ["-virtfs", f"local,path={escaped(folder)},mount_tag={tag},security_model=none,"
                       "multidevs=remap"]


def qemu_command(options: argparse.Namespace, job: Path, port: int) -> List[str]:
    program, machine, cpu, console = MACHINES[options.arch]
    initrd = image.ensure(options.kernel or f"{options.arch}-trixie")
    cpus = options.cpus
    if options.arch == "x86_64" and cpus > 1 and not options.icount:
        # Whenever a CPU restores its FPU, QEMU rewrites a word of the first CPU's flags without a
        # lock. That word also says whether nested paging is on, so the first CPU must run no guest.
        cpus += 1
        console += " isolcpus=0"
    command = [
        "setpriv", "--pdeathsig", "KILL", str(emulator.ensure() / f"qemu-system-{program}"),
        "-nodefaults", "-display", "none", "-no-reboot", "-accel", "tcg",
        "-M", machine.format(gic=options.gic or 3), "-cpu", options.cpu or cpu,
        *(["-icount", "shift=0"] if options.icount else ["-smp", str(cpus)]),
        "-m", options.memory,
        "-kernel", str(initrd.with_name("vmlinuz")), "-initrd", str(initrd),
        "-append", f"{console} loglevel=5 panic=-1 {QUICK_BOOT}",
        "-chardev", f"file,id=console,path={escaped(job)}/console", "-serial", "chardev:console",
        "-chardev", f"socket,id=input,fd={port}", "-device", "virtio-serial-pci,max_ports=2",
        "-device", "virtserialport,chardev=input,nr=1",
        *share("job", job), *share("files", job / "files"),
        *share("usr", sysroot.ensure(options.arch) / "usr")]
    if options.arch == "x86_64":
        command += emulator.without_memory_bars("virtio-9p-pci", "virtio-serial-pci")
    if options.qmp:
        command += ["-qmp", f"unix:{escaped(options.qmp)},server=on,wait=off"]
    for number, folder in enumerate(options.share):
        command += share(f"share{number}", folder)
    return command


def write_scripts(options: argparse.Namespace, job: Path) -> None:
    (job / "command").write_text(f"exec {shlex.join(options.command)}\n")
    (job / "mounts").write_text("".join(
        f"share share{number} {shlex.quote(str(folder))} cache=mmap\n"
        for number, folder in enumerate(options.share)))
    for name in ("stdout", "stderr", "console", "status"):
        (job / name).touch()


def feed(port: socket.socket) -> None:
    """Passes on our standard input, and its end, once the host has asked for it."""
    with port, contextlib.suppress(OSError):
        port.recv(1)
        while data := os.read(0, 1 << 16):
            port.sendall(data)


def relay(qemu: "subprocess.Popen[bytes]", job: Path) -> None:
    with open(job / "stdout", "rb") as out, open(job / "stderr", "rb") as err:
        ended = False
        while not ended:
            time.sleep(POLL_SECONDS)
            ended = qemu.poll() is not None
            for source, target in ((out, sys.stdout.buffer), (err, sys.stderr.buffer)):
                target.write(source.read())
                target.flush()


def run(options: argparse.Namespace, job: Path) -> int:
    write_scripts(options, job)
    ours, theirs = socket.socketpair()
    with theirs, open(job / "qemu", "wb") as log:
        qemu = subprocess.Popen(qemu_command(options, job, theirs.fileno()), stdout=log, stderr=log,
                                stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
    threading.Thread(target=feed, args=(ours,), daemon=True).start()
    try:
        relay(qemu, job)
    finally:
        qemu.kill()
        qemu.wait()
    status = (job / "status").read_text()
    if not status:
        said = "".join((job / name).read_text(errors="replace") for name in ("console", "qemu"))
        raise cache.Failure(f"the emulated host ended before the command did:\n{said[-6000:]}")
    return int(status)

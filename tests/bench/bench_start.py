"""From the start of vmm to the first line of an --exec program, against QEMU by itself."""

import contextlib
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import rig
from guest_images import initramfs, kernels
from measuring import kernel
from rig.emulators import choose_emulator
from rig.qemu import MACHINES
from table import Median, Row

ROUNDS = 5
PROGRAM = """#include <stdio.h>
#include <unistd.h>
int main(void) { puts("first line"); pause(); }"""


def first_line(*command):
    """Seconds of the clock, and of CPU time in all of its processes."""
    began = time.monotonic()
    with rig.Process(*command) as process:
        process.out.expect("first line")
        elapsed, ticks = time.monotonic() - began, 0
        for pid in process.family():
            with contextlib.suppress(OSError):
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                ticks += sum(map(int, fields[11:15]))
    return elapsed, ticks / 100


def commands(arch, folder):
    """Plain QEMU gets the same machine, and the program as its init."""
    chosen, image = kernel(arch), kernels.installed(f"{arch}-trixie")
    program, machine, cpu, console = MACHINES[arch]
    machine += ",gic-version=max" if arch == "arm64" else ""
    firmware = choose_emulator(chosen)[1]
    # As a user boots it, without the tests' short cuts. That watchdog can hang an emulated boot.
    append = "tsc=nowatchdog"
    (folder / "root").mkdir()
    subprocess.run([initramfs.COMPILER[arch], "-static", "-xc", "-", "-o", folder / "root/init"],
                   input=PROGRAM.encode(), check=True)
    initramfs.pack(folder / "root", folder / "initrd")
    accel = ["-accel", "tcg,thread=single" if arch == "x86_64" else "tcg"]
    plain = [shutil.which(program), "-nodefaults", "-display", "none", "-serial", "stdio", *accel,
             "-M", machine, "-cpu", cpu, "-smp", 2, "-m", "1G", *firmware, "-kernel", image,
             "-initrd", folder / "initrd", "-append", f"console={console} {append}"]

    def ours(*flags):
        return [rig.VMM, "--kernel", image, "--append", append, *flags, "--", *accel, *firmware]

    return plain, {"--exec": ours("--exec", folder / "root/init"),
                   "--root": ours("--root", folder / "root", "--exec", "/init")}


def rows(arch):
    """They take turns, back and forth, because a shared host's speed drifts."""
    with tempfile.TemporaryDirectory() as folder:
        plain, ours = commands(arch, Path(folder))
        order = [*ours.items()]
        order.insert(1, ("plain", plain))
        results = {name: [] for name, _ in order}
        for _ in range(ROUNDS):
            for name, command in order:
                results[name].append(first_line(*command))
            order.reverse()
    for flag in ours:
        for index, kind in enumerate(["time", "CPU time"]):
            own, theirs = (Median(result[index] for result in results[name])
                           for name in (flag, "plain"))
            yield Row(f"Start to a program's first line, `{flag}`, {kind}", own, "s",
                      "plain QEMU", theirs, share="1.2")

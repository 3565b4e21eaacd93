"""From the start of vmm to the first line of an --exec program, against QEMU by itself."""

import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rig
from guest_images import initramfs, kernels
from measuring import kernel
from rig.emulators import choose_emulator
from rig.kernels import DEVELOPERS_KERNEL
from rig.qemu import MACHINES
from table import Median, Row

ROUNDS = 5
QUESTION = ["--trace", "vfs_write", "--graph", "planted:*", "--if", "err", "-o", "/dev/null"]
PROGRAM = """#include <stdio.h>
#include <unistd.h>
int main(void) { puts("first line"); pause(); }"""


def first_line(*command):
    began = time.monotonic()
    with rig.Process(*command) as process:
        process.out.expect("first line")
        return time.monotonic() - began


def commands(chosen, folder, image, given, *flags):
    """Plain QEMU gets the same machine and `image`, and the program as its init. vmm gets `given`
    as its kernel, and `flags` beside --root."""
    arch = chosen.arch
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

    def ours(*words):
        return [rig.VMM, "--kernel", given, "--append", append, *words, "--", *accel, *firmware]

    return plain, {"--exec": ours("--exec", folder / "root/init"),
                   "--root": ours("--root", folder / "root", "--exec", "/init", *flags)}


def compare(plain, ours):
    """Each command's medians, the plain one's last. They take turns, back and forth, because a
    shared host's speed drifts."""
    order = [*enumerate(ours)]
    order.insert(1, (len(ours), plain))
    results = [[] for _ in order]
    for _ in range(ROUNDS):
        for index, command in order:
            results[index].append(first_line(*command))
        order.reverse()
    return [Median(rounds) for rounds in results]


def race(*commands):
    """A long boot outlasts the host's changes of speed, so these run at once, each on one core."""
    with ThreadPoolExecutor() as pool:
        rounds = [[*pool.map(lambda command: first_line(*command), commands)]
                  for _ in range(ROUNDS)]
    return map(Median, zip(*rounds))


def row(what, ours, theirs, share):
    return Row(f"Start to a program's first line, {what}", ours, "s", "plain QEMU", theirs, share)


def rows(arch):
    image = kernels.installed(f"{arch}-trixie")
    with tempfile.TemporaryDirectory() as folder:
        plain, ours = commands(kernel(arch), Path(folder), image, image)
        alone, with_root, theirs = compare(plain, [*ours.values()])
    yield row("`--exec`", alone, theirs, "1.2")
    # The kernel first checks and loads five modules, of which its peer needs none.
    yield row("`--root`", with_root, theirs, None)
    if not DEVELOPERS_KERNEL.startswith(arch):
        return
    built = rig.Kernel(DEVELOPERS_KERNEL)
    with tempfile.TemporaryDirectory() as folder:
        plain, ours = commands(built, Path(folder), built.vmlinuz, built.tree, *QUESTION)
        yield row("a build folder with `--root` and a tracer", *race(ours["--root"], plain), "1.2")

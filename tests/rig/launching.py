"""Guests that run vmm's own init: --exec and --root."""

import shlex
import shutil
import subprocess

from guest_images import cache, initramfs

from .emulators import choose_emulator
from .process import Process
from .vmm import VMM


def start(kernel, *arguments, image=None, append="", qemu=(), env=None, **options):
    """A vmm with its console on standard output. `image` replaces the kernel's usual file."""
    own_env, firmware = choose_emulator(kernel)
    rest = [*firmware, *qemu]
    return Process(VMM, "--kernel", image or kernel.vmlinuz, "--cpus", 1,
                   "--append", kernel.command_line(append, False), *arguments,
                   *(["--", *rest] if rest else []), env={**(own_env or {}), **(env or {})},
                   **options)


def run(kernel, *arguments, **options):
    with start(kernel, *arguments, stdin=subprocess.DEVNULL, **options) as vmm:
        vmm.wait()
    return vmm


def busybox_command(kernel, script):
    return f"{initramfs.busybox(kernel.arch)} sh -c {shlex.quote(script)}"


def busybox_root(kernel, folder):
    (folder / "bin").mkdir(parents=True)
    shutil.copy(initramfs.busybox(kernel.arch), folder / "bin")
    (folder / "bin/sh").symlink_to("/bin/busybox")
    return folder


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)


def ext4_disk(folder):
    """Its file `greeting` has the line "from the disk"."""
    (folder / "contents").mkdir()
    (folder / "contents/greeting").write_text("from the disk\n")
    cache.run("mke2fs", "-q", "-t", "ext4", "-d", folder / "contents", folder / "disk.raw", "8M")
    return folder / "disk.raw"


def compile_with_library(kernel, folder, *flags):
    """`folder`/program prints "answer 42", which it gets from lib/libanswer.so and from libm."""
    def compile_text(text, *words):
        subprocess.run([initramfs.COMPILER[kernel.arch], "-xc", "-", *words], cwd=folder,
                       input=text.encode(), check=True)

    (folder / "lib").mkdir()
    compile_text("#include <math.h>\nint answer(double x) { return cbrt(x) + 0.5; }",
                 "-shared", "-fPIC", "-o", "lib/libanswer.so", "-lm")
    compile_text('#include <stdio.h>\nint answer(double);\n'
                 'int main(void) { printf("answer %d\\n", answer(74088)); }',
                 "-o", "program", "-Llib", "-lanswer", *flags)

"""Small C programs that tests compile, such as those of tests/programs/ for a guest."""

import subprocess
import tempfile

from guest_images import cache, initramfs

from .process import CHECKOUT


def put_program(guest, name):
    """Compiles tests/programs/NAME.c or NAME/ for the guest's CPU, once, as its /bin/NAME."""
    programs, arch = CHECKOUT / "tests/programs", guest.kernel.arch
    files = sorted(programs.glob(f"{name}/*.[ch]")) or [programs / f"{name}.c"]
    sources = [file for file in files if file.suffix == ".c"]
    folder = cache.root() / "programs" / f"{name}-{arch}-{initramfs.fingerprint(files)}"
    with cache.locked(folder):
        if not folder.exists():
            with cache.staged(folder) as new:
                cache.run(initramfs.COMPILER[arch], "-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall",
                          "-Werror", "-static", "-s", "-pthread", *sources, "-o", new / name)
    guest.put(f"/bin/{name}", (folder / name).read_bytes())


def abi(*expressions):
    """The values of C expressions over proto/abi.h."""
    lines = "".join(f'printf("%zu\\n", (size_t)({expression}));' for expression in expressions)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["gcc", "-I", CHECKOUT, "-include", "stdio.h", "-include", "proto/abi.h",
                        "-xc", "-", "-o", f"{folder}/abi"], check=True,
                       input=f"int main(void) {{ {lines} }}".encode())
        return [int(word) for word in subprocess.check_output([f"{folder}/abi"]).split()]

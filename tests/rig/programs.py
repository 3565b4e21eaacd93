"""Small programs of tests/programs/ that run inside a guest, and are not in its initramfs."""

from guest_images import cache, initramfs

from .process import CHECKOUT


def put_program(guest, name):
    """Compiles tests/programs/NAME.c for the guest's CPU, once, and installs it as /bin/NAME."""
    source, arch = CHECKOUT / "tests/programs" / f"{name}.c", guest.kernel.arch
    folder = cache.root() / "programs" / f"{name}-{arch}-{initramfs.fingerprint([source])}"
    with cache.locked(folder):
        if not folder.exists():
            with cache.staged(folder) as new:
                cache.run(initramfs.COMPILER[arch], "-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall",
                          "-Werror", "-static", "-s", "-pthread", source, "-o", new / name)
    guest.put(f"/bin/{name}", (folder / name).read_bytes())

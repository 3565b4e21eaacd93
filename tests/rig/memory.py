"""An arm64 guest whose RAM a test can change behind its back."""

import contextlib
import mmap
import struct

from .qemu import PlainGuest

RAM = 512 << 20


class Memory:
    """The guest's RAM by virtual address, which QEMU translates."""

    def __init__(self, guest, file):
        self.guest = guest
        with open(file, "r+b") as opened:
            self.ram = mmap.mmap(opened.fileno(), 0)

    def offset(self, address):
        return self.guest.monitor.physical(address) - (1 << 30)

    def word(self, address):
        return struct.unpack_from("<Q", self.ram, self.offset(address))[0]

    def write(self, address, data):
        self.ram[self.offset(address):self.offset(address) + len(data)] = data


@contextlib.contextmanager
def guest_with_open_memory(kernel, folder, **options):
    """A PlainGuest with a `memory`."""
    file = folder / "ram"
    with PlainGuest(kernel, memory=f"{RAM >> 20}M", machine="virt,memory-backend=ram", qemu=[
            "-object", f"memory-backend-file,id=ram,size={RAM},share=on,mem-path={file}"],
            **options) as guest:
        guest.memory = Memory(guest, file)
        yield guest
    file.unlink()

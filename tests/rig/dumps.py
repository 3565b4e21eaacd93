"""Dumps of guests: QEMU's, and those that a crash kernel offers."""

import os
import re
import struct

from guest_images import archive, cache

from .inspection import panic
from .process import RigError
from .vmm import parse_jsonl, run

LISTINGS = ["--ps", "--lsmod", "--dmesg", "--stacks", "--list", "vfs_*", "--json"]
CRASH_KERNEL = "crashkernel=256M"


def listings(*source, **options):
    """All that vmm reads from a guest or a dump, which must raise no complaint."""
    vmm = run(*source, *LISTINGS, **options)
    if vmm.status != 0 or vmm.stderr:
        raise RigError(vmm.report())
    return parse_jsonl(vmm.stdout)


def dump(guest, path, **options):
    guest.monitor.call("dump-guest-memory",
                       {"paging": False, "protocol": f"file:{path}", **options})
    path.chmod(0o600)
    return path


def assert_dump_is_like_guest(guest, path, **options):
    """The guest is stopped. Returns the listings."""
    live = listings("--qmp", guest.qmp)
    try:
        assert listings("--dump", dump(guest, path, **options)) == live
    finally:
        path.unlink(missing_ok=True)
    return live


def segments(path):
    """Of an ELF file: (type, offset, physical address, size in the file)."""
    with open(path, "rb") as file:
        header = file.read(64)
        file.seek(struct.unpack_from("<Q", header, 32)[0])
        table = file.read(56 * struct.unpack_from("<H", header, 56)[0])
    return list(struct.iter_unpack("<I4xQ8xQQ16x", table))


def kexec_tools():
    """kexec and its libraries: Debian's arm64 kernels lack the call that the workload uses."""
    folder = cache.root() / "kexec-tools-arm64"
    with cache.locked(folder):
        if not folder.exists():
            source = archive.Archive("arm64", "trixie")
            with cache.staged(folder) as new, cache.scratch(new / "packages") as packages:
                archive.unpack(source.download(source.closure(["kexec-tools"]), packages), new)
    files = [folder / "usr/sbin/kexec"]
    for file in files:
        names = re.findall(r"NEEDED.*\[(.*)\]", cache.run("readelf", "--dynamic", file))
        files += {folder / "usr/lib/aarch64-linux-gnu" / name for name in names} - set(files)
    return files


def load_crash_kernel(guest, append=""):
    """The guest has been booted with CRASH_KERNEL."""
    kernel = guest.kernel
    guest.put("/tmp/vmlinuz", kernel.vmlinuz.read_bytes())
    guest.put("/tmp/initrd", kernel.initrd.read_bytes())
    line = kernel.command_line(f"nr_cpus=1 reset_devices {append}", False)
    if kernel.arch == "x86_64":
        guest.out(f"workload kexec on-panic /tmp/vmlinuz /tmp/initrd 'console=ttyS0 {line}'")
        return
    for file in kexec_tools():
        guest.put(f"/tmp/{file.name}", file.read_bytes())
    guest.out("/tmp/ld-linux-aarch64.so.1 --library-path /tmp /tmp/kexec -c -p /tmp/vmlinuz"
              f" --initrd /tmp/initrd --append 'console=ttyAMA0 {line}'")


def crash(guest, cpu):
    """Waits for the crash kernel's shell, and returns what the console has said until then."""
    start = panic(guest, cpu)
    ready = guest.process.out.expect("test guest ready", start).start()
    guest.wait_for_shell(ready)
    return guest.process.out.text(start, ready)


def save_vmcore(guest, first_disk):
    """From the crash kernel's shell."""
    guest.load_disk_drivers()
    os.truncate(first_disk, int(guest.out(
        "dd if=/proc/vmcore of=/dev/vda bs=1M oflag=direct conv=sync status=none &&"
        " stat -c %s /proc/vmcore")))
    return first_disk

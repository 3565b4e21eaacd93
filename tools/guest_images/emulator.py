"""Trixie's QEMU 10 with all its libraries, so that it runs from the cache on bookworm too."""

import platform
from pathlib import Path
from typing import List

from . import archive, cache

OWN_ARCH = platform.machine().replace("aarch64", "arm64")
PACKAGES = {"arm64": "qemu-system-arm", "riscv64": "qemu-system-riscv", "x86_64": "qemu-system-x86"}

WRAPPER = """#!/bin/sh
root=$(dirname "$(readlink -f "$0")")/../root
lib=$root/usr/lib/{triplet}
export QEMU_MODULE_DIR="$lib/qemu"
exec "$lib/{loader}" --library-path "$lib" --argv0 {program} "$root/usr/bin/{program}" \\
    -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" "$@"
"""


def make_links_relative(tree: Path) -> None:
    """Firmware is linked by absolute paths, which would lead to the host's."""
    for link in (tree / "usr/share/qemu").iterdir():
        if link.is_symlink() and link.readlink().is_absolute():
            target = f"../../..{link.readlink()}"
            link.unlink()
            link.symlink_to(target)


def write_wrappers(folder: Path, host: str, guests: List[str]) -> None:
    triplet = f"{host.replace('arm64', 'aarch64')}-linux-gnu"
    loader = next((folder / "root/usr/lib" / triplet).glob("ld-linux*")).name
    (folder / "bin").mkdir()
    for guest in guests:
        program = f"qemu-system-{guest.replace('arm64', 'aarch64')}"
        wrapper = folder / "bin" / program
        wrapper.write_text(WRAPPER.format(triplet=triplet, loader=loader, program=program))
        wrapper.chmod(0o755)


def ensure(host: str = OWN_ARCH) -> Path:
    """Returns the folder to put at the front of PATH. A foreign host gets only its own CPU's."""
    folder = cache.root() / ("qemu10" if host == OWN_ARCH else f"qemu10-{host}")
    guests = list(PACKAGES) if host == OWN_ARCH else [host]
    with cache.locked(folder):
        if not folder.exists():
            cache.say(f"fetching QEMU 10 for {host} hosts")
            source = archive.Archive(host, "trixie")
            wanted = source.closure([PACKAGES[guest] for guest in guests])
            with cache.staged(folder) as new, cache.scratch(new / "packages") as packages:
                archive.unpack(source.download(wanted, packages), new / "root")
                make_links_relative(new / "root")
                write_wrappers(new, host, guests)
    return folder / "bin"


def opensbi() -> Path:
    """Its riscv64 firmware, which older QEMUs can run too."""
    return ensure().parent / "root/usr/share/qemu/opensbi-riscv64-generic-fw_dynamic.bin"


def without_memory_bars(*devices: str) -> List[str]:
    """Arguments that leave these virtio devices only I/O ports, for an x86-64 guest.

    While one vCPU sizes a memory BAR, QEMU 10.0 can hand another's write to its APIC to the wrong
    device. If that was the end of an interrupt, that vCPU never gets another.
    """
    return [word for device in devices for setting in ("disable-modern=on", "vectors=0")
            for word in ("-global", f"{device}.{setting}")]

"""Small disks, laid out as cloud images are, on which Debian's GRUB boots a test kernel."""

import platform
import struct
import time
from pathlib import Path
from typing import List

from . import archive, cache, initramfs, kernels

SECTOR = 512
SIZE = 128 << 20
CORE_SECTOR = 2048
FILES_SECTOR = 4096

FILES = f"start={FILES_SECTOR}, size=124MiB"
# Scripts for sfdisk. The root partition is empty, and there for its type.
LAYOUTS = {
    "bios": ["label: dos", f"{FILES}, type=c, bootable"],
    "uefi": ["label: gpt", f"{FILES}, type=uefi"],
    "hybrid": ["label: gpt", f"{FILES}, type=uefi",
               f'start={CORE_SECTOR}, size=512KiB, type="BIOS boot"',
               'start=3072, size=512KiB, type="Linux root (x86-64)"'],
}
CONSOLE = {"arm64": "ttyAMA0 kpti=0", "riscv64": "ttyS0", "x86_64": "ttyS0 tsc=nowatchdog"}
EFI_NAME = {"arm64": "aa64", "riscv64": "riscv64", "x86_64": "x64"}

GRUB_CONFIG = """echo GRUB boots the test kernel on $grub_platform
linux /vmlinuz console={console} loglevel=5 cryptomgr.notests initcall_debug log_buf_len=4M
initrd /initrd
boot
"""


def efi_grub(arch: str, work: Path) -> Path:
    """The image that Debian has signed for its own disks. It looks in /EFI/debian."""
    package = f"grub-efi-{archive.DEBIAN_ARCH[arch]}-unsigned"
    archive.unpack(archive.Archive(arch, "trixie").download([package], work), work)
    return next(work.rglob(f"monolithic/grub{EFI_NAME[arch]}.efi"))


def install_bios_grub(disk: Path, partition: str, work: Path) -> None:
    """As grub-install would. The modules have to be of the release of this host's grub-mkimage."""
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    archive.unpack(archive.Archive("x86_64", suite).download(["grub-pc-bin"], work), work)
    modules = work / "usr/lib/grub/i386-pc"
    cache.run("grub-mkimage", "-O", "i386-pc", "-d", modules, "-o", work / "core.img",
              "-p", f"(hd0,{partition})/EFI/debian",
              "biosdisk", "part_gpt", "part_msdos", "fat", "normal", "echo", "linux")
    first = bytearray((modules / "boot.img").read_bytes()[:440])
    core = bytearray((work / "core.img").read_bytes())
    # Each stage holds the number of the sector where the next begins.
    struct.pack_into("<Q", first, 0x5c, CORE_SECTOR)
    struct.pack_into("<Q", core, SECTOR - 12, CORE_SECTOR + 1)
    with open(disk, "r+b") as file:
        file.write(first)
        file.seek(CORE_SECTOR * SECTOR)
        file.write(core)


def partition(disk: Path, script: List[str], size: int = SIZE) -> None:
    with open(disk, "wb") as file:
        file.truncate(size)
    cache.run("sh", "-c", 'printf "%s\\n" "$@" | /sbin/sfdisk -q --no-tell-kernel "$0"',
              disk, *script)


def build(work: Path, arch: str, initrd: Path, layout: str) -> Path:
    disk, tree = work / "disk.raw", work / "tree"
    volume = f"{disk}@@{FILES_SECTOR * SECTOR}"
    partition(disk, LAYOUTS[layout])
    for folder in "debian", "BOOT":
        (tree / "EFI" / folder).mkdir(parents=True)
    (tree / "EFI/debian/grub.cfg").write_text(GRUB_CONFIG.format(console=CONSOLE[arch]))
    (tree / "vmlinuz").symlink_to(initrd.parent / "vmlinuz")
    (tree / "initrd").symlink_to(initrd)
    if layout != "bios":
        efi_grub(arch, work / "efi").rename(tree / f"EFI/BOOT/BOOT{EFI_NAME[arch].upper()}.EFI")
    if layout != "uefi":
        install_bios_grub(disk, "msdos1" if layout == "bios" else "gpt1", work / "pc")
    cache.run("mformat", "-i", volume, "-T", str((124 << 20) // SECTOR), "-h", "64", "-s", "32")
    cache.run("mcopy", "-i", volume, "-s", *sorted(tree.iterdir()), "::")
    cache.run("qemu-img", "convert", "-c", "-f", "raw", "-O", "qcow2",
              "-o", "compression_type=zstd", disk, work / "disk.qcow2")
    return work / "disk.qcow2"


def ensure(name: str, layout: str) -> Path:
    """Returns the image that matches this checkout. Give a guest a copy, or an overlay."""
    arch = kernels.parse(name).arch
    if layout != "uefi" and arch != "x86_64":
        raise cache.Failure(f"{arch} has no BIOS: use the layout uefi")
    initrd = initramfs.ensure(name)
    image = initrd.with_name(f"{layout}-{initrd.name.removeprefix('initrd-')}-"
                             f"{initramfs.fingerprint([Path(__file__)])}.qcow2")
    with cache.locked(initrd.with_name(layout)):
        if not image.exists():
            with cache.scratch(initrd.with_name(layout)) as work:
                build(work, arch, initrd, layout).rename(image)
        image.touch()
        for old in initrd.parent.glob(f"{layout}-*.qcow2"):
            if time.time() - old.stat().st_mtime > initramfs.STALE_SECONDS:
                old.unlink()
    return image

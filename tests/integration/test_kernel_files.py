"""Kernel files in every wrapping, made by the usual compressors, and files that are no kernel."""

import gzip
import lzma
import os
import re
import struct
import subprocess

import pytest

import rig
from rig import elves
from rig.emulators import choose_emulator
from rig.machine import Machine, failure_of

RAM_START = 0x4000_0000
MIB = 1 << 20
CALLS = 'run="workload calls --count 3"'


def through(*command):
    return lambda data: subprocess.run(command, input=data, stdout=subprocess.PIPE,
                                       check=True).stdout


def with_size(pack):
    """As Kbuild does it for formats that do not say."""
    return lambda image: pack(image) + struct.pack("<I", len(image))


zstd, legacy_lz4 = through("zstd", "-1"), through("lz4", "-l")


def zboot(payload):
    return struct.pack("<4s4sII48x", b"MZ", b"zimg", 64, len(payload)) + payload + bytes(100)


WRAPPINGS = {
    "gzip": lambda image: gzip.compress(image, 1),
    "xz": lambda image: lzma.compress(image, preset=0),
    "zstd": zstd,
    "lzma": with_size(lambda image: lzma.compress(image, lzma.FORMAT_ALONE, preset=0)),
    "bzip2": through("bzip2", "-1"),
    "lz4": through("lz4"),
    "lz4-legacy": legacy_lz4,
    "lzo": with_size(through("lzop")),
    "lzo-crc32": through("lzop", "--crc32"),
    "zboot-lz4": lambda image: zboot(with_size(legacy_lz4)(image)),
    "zboot-xz": lambda image: zboot(through("xz", "--arm64", "--lzma2=preset=0")(image)),
    "zboot-gzip": lambda image: zboot(gzip.compress(image, 1)),
    "zboot-zstd": lambda image: zboot(zstd(image)),
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_a_wrapped_image_arrives_whole(kernel, tmp_path, wrap):
    """Without its EFI stub an Image has no stated length, so a short one serves."""
    image = b"\0\0" + kernel.vmlinuz.read_bytes()[2:MIB]
    wrapped = wrap(image)
    (tmp_path / "kernel").write_bytes(wrapped)
    machine = Machine(kernel=tmp_path / "kernel")
    assert machine.read(RAM_START + 2 * MIB, MIB) == image

    (tmp_path / "kernel").write_bytes(wrapped[:len(wrapped) // 2])
    assert "truncated" in str(failure_of(Machine, kernel=tmp_path / "kernel"))


@pytest.mark.parametrize("size", [8 * MIB, 9 * MIB])
def test_lz4_ends_at_a_whole_block_too(kernel, tmp_path, size):
    image = b"\0\0" + kernel.vmlinuz.read_bytes()[2:size]
    (tmp_path / "kernel").write_bytes(with_size(legacy_lz4)(image))
    machine = Machine(kernel=tmp_path / "kernel")
    assert machine.read(RAM_START + 2 * MIB + size - 4096, 8192) == image[-4096:] + bytes(4096)


def boot(image, *arguments, **options):
    done = rig.run("--kernel", image, "--cpus", "1", "--format", "jsonl",
                   "--trace", "ksys_readahead", *arguments, **options)
    assert done.status == 0
    assert len(rig.of_type(rig.parse_jsonl(done.stdout), "entry")) == 3
    return done.stderr


@rig.on_kernels("x86_64-trixie", long=["arm64-trixie", "riscv64-trixie-backports"])
def test_a_vmlinux_of_600_mib_boots(kernel, tmp_path):
    vmlinux = elves.vmlinux_of(kernel, tmp_path)
    os.truncate(vmlinux, 600 * MIB)
    env, firmware = choose_emulator(kernel, None)
    boot(vmlinux, "--initrd", kernel.initrd, "--append", kernel.command_line(CALLS, False),
         "--", *firmware, env=env)


def test_a_vmlinux_becomes_the_image_that_objcopy_makes(kernel, tmp_path):
    vmlinux = elves.vmlinux_of(kernel, tmp_path)
    image = kernel.vmlinuz.read_bytes()
    machine = Machine(kernel=vmlinux)
    for start in 0, len(image) // 2, len(image) - 4096:
        assert machine.read(RAM_START + 2 * MIB + start, 4096) == image[start:start + 4096]

    elves.tool(kernel, "objcopy", "--only-keep-debug", vmlinux, tmp_path / "debug")
    assert "give it to --debuginfo" in str(failure_of(Machine, kernel=tmp_path / "debug"))
    os.truncate(vmlinux, MIB)
    assert "truncated" in str(failure_of(Machine, kernel=vmlinux))


@rig.on_kernels("x86_64-trixie")
def test_a_vmlinux_without_pvh_gives_way_to_the_image_of_its_tree(kernel, tmp_path):
    vmlinux = elves.vmlinux_of(kernel, tmp_path)
    vmlinux.write_bytes(vmlinux.read_bytes().replace(b"\x12\0\0\0Xen\0", b"\x7f\0\0\0Xen\0"))
    assert "CONFIG_PVH=y" in rig.run("--kernel", vmlinux).stderr
    (tmp_path / "arch/x86/boot").mkdir(parents=True)
    (tmp_path / "arch/x86/boot/bzImage").write_bytes(kernel.vmlinuz.read_bytes()[:MIB])
    for given in vmlinux, tmp_path:
        assert "arch/x86/boot/bzImage': it is truncated" in rig.run("--kernel", given).stderr


def test_a_unified_image_brings_its_initrd_and_command_line(kernel, tmp_path):
    line = kernel.command_line('console=tty0 run="cat /proc/cmdline; $more"', False) + "\n"
    unified = elves.unified_image(tmp_path, linux=zboot(zstd(kernel.vmlinuz.read_bytes())),
                                  initrd=kernel.initrd.read_bytes(), cmdline=line.encode())
    console = boot(unified, "--append", CALLS.replace("run=", "more="))
    assert re.search(r"^console=ttyAMA0 loglevel=5 .* more=", console, re.MULTILINE)
    os.truncate(unified, 5 * MIB)
    assert "truncated" in str(failure_of(Machine, kernel=unified))


@rig.each_cpu
def test_a_truncated_kernel_is_refused(kernel, tmp_path):
    (tmp_path / "kernel").write_bytes(kernel.vmlinuz.read_bytes()[:3 * MIB])
    assert "truncated" in str(failure_of(Machine, kernel=tmp_path / "kernel"))


def test_other_files_are_named_for_what_they_are(kernel, tmp_path):
    for path, message in [(kernel.initrd, "give it to --initrd"), ("/dev/null", "it is empty"),
                          (rig.machine.DRIVER, "it is an ELF file"), (tmp_path, "Is a directory"),
                          (kernel.folder / "config", "not a Linux kernel image")]:
        assert message in str(failure_of(Machine, kernel=path))

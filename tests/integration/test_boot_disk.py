"""A disk boots by its own GRUB, under real firmware, and is traced from its first initcall."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from guest_images import bootdisk

import rig
from rig import oracles
from rig.guest import Guest

ESP = "size=1MiB, type=uefi"
BIOS_BOOT = 'size=1MiB, type="BIOS boot"'
LINUX = "size=1MiB, type=linux"


class BootedDisk(Guest):
    """It boots an overlay, whose backing file is compressed as a cloud image is."""

    def __init__(self, name, layout, *arguments, **options):
        super().__init__(rig.Kernel(name), 1)
        disk = self.folder / "disk.qcow2"
        subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", "-F", "qcow2",
                        "-b", bootdisk.ensure(name, layout), disk], check=True)
        self.vmm = self.process = rig.Vmm(
            "--disk", disk, "--disk", self._transfer_file, "--trace", "do_one_initcall",
            *arguments, **options)

    def logged_initcalls(self):
        log = self.fetch("dmesg | grep '] calling .* @ 1$'").decode()
        return re.findall(r"calling  ([\w.]+)\+0x0/", log), oracles.Symbols(self)


def loader_greetings(console):
    """Firmware moves the cursor in the middle of a line, also in place of a space."""
    return re.findall("GRUBbootsthetestkernelon(pc|efi)", re.sub(r"\x1b\[[\d;]*\w|\s", "", console))


def check_boots(guest, platform, boots):
    logs = [guest.logged_initcalls()]
    for _ in range(boots - 1):
        guest.wait_for_shell(guest.send("reboot -f"))
        logs.append(guest.logged_initcalls())
    guest.assert_clean_log()
    assert guest.power_off() == 0
    # A loader that ran once too often would have used up a grub-reboot.
    assert loader_greetings(guest.console) == [platform] * boots
    entries = rig.of_type(guest.vmm.events(), "entry", pid=1)
    assert len(entries) == sum(len(logged) for logged, _ in logs)
    for logged, symbols in logs:
        traced, entries = entries[:len(logged)], entries[len(logged):]
        assert len(logged) > 300
        assert [symbols.name_of(int(entry["args"]["fn"], 16)) for entry in traced] == logged


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize("name, layout, flags, platform, boots, new_qemu", [
    ("x86_64-trixie", "hybrid", [], "pc", 2, False),
    long("x86_64-trixie", "uefi", ["--arch", "amd64"], "efi", 1, False),
    ("arm64-trixie", "uefi", ["--arch", "arm64"], "efi", 1, False),
    long("x86_64-trixie", "bios", ["--arch", "x86_64"], "pc", 2, True),
    long("x86_64-bookworm", "hybrid", ["--firmware", "uefi", "--arch", "x86_64"], "efi", 2, True),
    long("arm64-bookworm", "uefi", ["--arch", "aarch64"], "efi", 2, True),
])
def test_every_initcall_of_every_boot_is_traced(name, layout, flags, platform, boots,
                                                new_qemu):
    with BootedDisk(name, layout, "--on-reboot", "continue", *flags,
                    env=rig.qemu10() if new_qemu else {}) as guest:
        check_boots(guest, platform, boots)


def small_disk(folder, script, code=b""):
    disk = folder / "disk.raw"
    bootdisk.partition(disk, script, 8 << 20)
    with open(disk, "r+b") as file:
        file.write(code)
    return disk


@pytest.fixture
def recorder(tmp_path):
    """Stands in for QEMU, to tell how it was called."""
    program = tmp_path / "recorder"
    program.write_text('#!/bin/sh\necho "called with $*" >&2\nexit 1\n')
    program.chmod(0o755)
    return program


@pytest.mark.parametrize("script, code, flags, said", [
    (["label: dos", LINUX], b"code", ["--arch", "x86_64"], "as x86_64, by BIOS"),
    (["label: dos", ESP], b"stub", ["--arch", "x86_64"], "as x86_64, by UEFI"),
    (["label: gpt", ESP], b"stub", ["--arch", "x86_64"], "as x86_64, by UEFI"),
    (["label: gpt", ESP, BIOS_BOOT], b"", ["--arch", "x86_64"], "as x86_64, by UEFI"),
    (["label: gpt", LINUX, ESP, BIOS_BOOT], b"code", ["--arch", "x86_64"], "as x86_64, by BIOS"),
    (["label: gpt", ESP, f"{LINUX}, attrs=LegacyBIOSBootable"], b"code", ["--arch", "x86_64"],
     "as x86_64, by BIOS"),
    (["label: gpt", ESP, 'type="Linux root (ARM-64)"'], b"", [], "as arm64, by UEFI"),
    (["label: gpt", ESP, 'type="Linux root (x86-64)"'], b"", [], "as x86_64, by UEFI"),
    (["label: gpt", ESP, 'type="Linux root (RISC-V-64)"'], b"", [], "as riscv64, by UEFI"),
    (["label: gpt", ESP, 'type="Linux root (x86-64)"'], b"", ["--arch", "arm64"], "as arm64"),
    (["label: gpt", LINUX], b"", ["--arch", "x86_64", "--firmware", "uefi"], "by UEFI"),
])
def test_the_disk_chooses_its_firmware_and_cpu(tmp_path, recorder, script, code, flags, said):
    disk = small_disk(tmp_path, script, code)
    assert said in rig.run("--disk", disk, "--qemu", recorder, *flags).stderr


@pytest.mark.parametrize("script, code, flags, said", [
    (["label: gpt", LINUX], b"", [], "neither boot code nor an EFI system partition"),
    (["label: dos", LINUX], b"code", ["--arch", "arm64"], "no EFI system partition, which arm64"),
    (["label: gpt", ESP], b"", ["--arch", "arm64", "--firmware", "bios"], "arm64 has no BIOS"),
    (["label: gpt", ESP], b"", ["--backend", "kvm"], "no firmware"),
    (["label: gpt", ESP], b"", ["--append", "quiet"], "need --kernel"),
    (["label: gpt", ESP], b"", ["--arch", "mips"], "not 'mips'"),
])
def test_what_cannot_boot_is_refused(tmp_path, script, code, flags, said):
    disk = small_disk(tmp_path, script, code)
    before = disk.read_bytes()
    done = rig.run("--disk", disk, *flags)
    assert done.status == 2 and said in done.stderr
    assert disk.read_bytes() == before


def test_a_kernel_has_its_own_cpu(kernel):
    done = rig.run("--kernel", kernel.vmlinuz, "--arch", "riscv64")
    assert done.status == 2 and "is for arm64, but --arch says riscv64" in done.stderr


def test_a_qcow2_header_on_a_raw_disk_is_not_followed(tmp_path):
    """A guest has made its raw disk look like an overlay of another, which could boot."""
    other = small_disk(tmp_path, ["label: gpt", ESP])
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", other,
                    tmp_path / "mine.raw"], check=True)
    assert "neither boot code" in rig.run("--disk", tmp_path / "mine.raw").stderr
    shutil.copy(tmp_path / "mine.raw", tmp_path / "mine.img")
    assert "names a backing file" in rig.run("--disk", tmp_path / "mine.img").stderr


def describe_uefi(folder, name, **changes):
    """A descriptor of the user's own, with flash files of that name."""
    flash = {kind: folder / f"{name}-{kind}.fd" for kind in ("executable", "nvram-template")}
    for path in flash.values():
        path.write_bytes(b"flash")
    (folder / "qemu/firmware").mkdir(parents=True, exist_ok=True)
    (folder / f"qemu/firmware/{name}.json").write_text(json.dumps({
        "interface-types": ["uefi"], "features": [],
        "targets": [{"architecture": "x86_64", "machines": ["pc-q35-*"]}],
        "mapping": {"device": "flash", **{
            kind: {"filename": str(path), "format": "qcow2"} for kind, path in flash.items()}},
        **changes}))


def test_uefi_is_found_by_its_descriptor(tmp_path, recorder):
    def call(*more):
        return rig.run("--disk", disk, "--arch", "x86_64", "--qemu", recorder, *more,
                       env={"XDG_CONFIG_HOME": tmp_path}).stderr

    disk = small_disk(tmp_path, ["label: gpt", ESP])
    describe_uefi(tmp_path, "10-locked", features=["enrolled-keys"])
    describe_uefi(tmp_path, "11-other", targets=[{"architecture": "x86_64", "machines": ["isapc"]}])
    for theirs in Path("/usr/share/qemu/firmware").iterdir():
        (tmp_path / "qemu/firmware" / theirs.name).touch()
    assert "Debian has it in ovmf" in call()
    assert re.search("called with (?!.*pflash).* -bios own.fd", call("--", "-bios", "own.fd"))
    describe_uefi(tmp_path, "91-later")
    describe_uefi(tmp_path, "90-fit")
    said = call()
    assert f"readonly=on,format=qcow2,file={tmp_path}/90-fit-executable.fd" in said
    assert "unit=1,format=qcow2,file=/proc/self/fd/" in said and "nvram-template" not in said


def test_a_missing_qemu_program_is_named(kernel):
    done = rig.run("--kernel", kernel.vmlinuz, "--qemu", "/nonexistent/qemu")
    assert done.status == 1 and "cannot run /nonexistent/qemu: No such file" in done.stderr


def test_qemu_is_found_where_rhel_keeps_it(tmp_path, recorder):
    """In a mount namespace of its own. That QEMU runs only the host's CPU."""
    def call(*flags):
        return rig.run(
            "--map-root-user", "--mount", "sh", "-c",
            'mount -t tmpfs none /usr/libexec && cp "$0" /usr/libexec/qemu-kvm && PATH=/none "$@"',
            recorder, rig.VMM, "--disk", disk, *flags, program="unshare").stderr

    disk = small_disk(tmp_path, ["label: gpt", ESP])
    assert "called with -S" in call()
    assert "qemu-system-riscv64 is not installed" in call("--arch", "riscv64", "--", "-pflash", "x")

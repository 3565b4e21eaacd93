"""Bad input gets one clear message with its remedy and a non-zero status, and leaves no process.

rig.run() fails by itself if a process outlives vmm.
"""

import gzip
import random
import re

import pytest

import rig
from rig import elves, images
from rig.emulators import choose_emulator


def refusal(done, *patterns, statuses=(1, 2)):
    """vmm's last line is the only one that matches the patterns, and it printed no result."""
    assert done.status in statuses
    assert done.stdout == ""
    lines = done.stderr.splitlines()
    assert lines[-1].startswith("vmm: ")
    assert [line for line in lines
            if all(re.search(pattern, line) for pattern in patterns)] == lines[-1:]
    assert "vmm: tracing" not in done.stderr


def launch(image, *arguments, **options):
    return rig.run("--kernel", image, "--console", "none",
                   *(arguments or ("--trace", "vfs_read")), **options)


@pytest.fixture
def image(tmp_path):
    return tmp_path / "given-file"


@pytest.mark.parametrize("content", [
    b"", b"#!/bin/sh\n", random.Random(1).randbytes(1 << 20), gzip.compress(b"text\n" * 10000),
], ids=["empty", "script", "noise", "gzipped-text"])
def test_a_file_that_is_not_a_kernel(image, content):
    image.write_bytes(content)
    refusal(launch(image), "given-file", "bzImage|vmlinuz")


def test_an_initramfs_in_place_of_the_kernel(kernel):
    refusal(launch(kernel.initrd), kernel.initrd.name, "--initrd")


def test_a_folder_in_place_of_the_kernel(image):
    image.mkdir()
    refusal(launch(image), "given-file", "directory|folder")


def test_missing_files(kernel, image):
    refusal(launch(image), "given-file", "No such file")
    for flag in ("--initrd", "--disk", "--btf", "--debuginfo"):
        refusal(launch(kernel.vmlinuz, flag, image, "--trace", "vfs_read"),
                "given-file", "No such file")


@rig.all_kernels
def test_a_truncated_image(kernel, image):
    whole = kernel.vmlinuz.read_bytes()
    for size in (4096, len(whole) // 2, len(whole) * 9 // 10):
        image.write_bytes(whole[:size])
        refusal(launch(image), "given-file", "truncated|cut short")


def test_a_truncated_gzip_image(kernel, image):
    packed = gzip.compress(kernel.vmlinuz.read_bytes(), compresslevel=1)
    image.write_bytes(packed[:len(packed) // 2])
    refusal(launch(image), "given-file", "truncated|cut short")


@pytest.mark.parametrize("remove, remedy", [
    (images.without_kallsyms, "CONFIG_KALLSYMS"),
    (images.without_ftrace, "CONFIG_(DYNAMIC_FTRACE|FUNCTION_TRACER)"),
    (images.without_btf, "CONFIG_DEBUG_INFO_BTF.*--btf|--btf.*CONFIG_DEBUG_INFO_BTF"),
], ids=["kallsyms", "ftrace", "btf"])
def test_a_kernel_that_lacks_something(kernel, image, remove, remedy):
    image.write_bytes(remove(kernel.vmlinuz.read_bytes()))
    refusal(launch(image, "--initrd", kernel.initrd, "--trace", "vfs_read"), remedy, statuses=[1])


def test_all_that_is_missing_is_told_at_once_and_no_more(kernel, image):
    bare = images.hide_symbols(images.without_ftrace(kernel.vmlinuz.read_bytes()),
                               b"Tregister_ftrace_function", b"Ttrace_call_bpf")
    image.write_bytes(images.without_btf(bare))
    types = {"DEBUG_INFO_DWARF_TOOLCHAIN_DEFAULT", "DEBUG_KERNEL", "DEBUG_INFO_BTF"}
    tracing = {"FUNCTION_TRACER", "FTRACE", "DYNAMIC_FTRACE"}
    events = {"BPF_EVENTS", "BPF_SYSCALL", "KPROBES", "KPROBE_EVENTS"}
    fragment = rig.run("--kconfig").stdout
    for flags, missing in [(["--ps"], types), (["--trace", "vfs_read"], types | tracing),
                           (["--trace", "tracepoint:sched:*"], types | tracing | events)]:
        done = launch(image, *flags)
        refusal(done, "vmm --kconfig", statuses=[1])
        assert set(re.findall(r"CONFIG_(\w+)", done.stderr)) == missing
        assert all(f"\nCONFIG_{name}=y\n" in fragment for name in missing - {"DEBUG_INFO_BTF"})


def test_a_build_that_cannot_run_the_programs_is_told_of_all_before_it_boots(kernel, tmp_path):
    (tmp_path / "vmlinux").touch()
    dropped = "OVERLAY_FS", "9P_FS", "DYNAMIC_FTRACE", "PERF_EVENTS"
    (tmp_path / ".config").write_text(re.sub(f"CONFIG_({'|'.join(dropped)})=.", "",
                                             (kernel.folder / "config").read_text()))
    done = launch(tmp_path, "--root", "/", "--exec", "true", "--trace", "vfs_read")
    refusal(done, "vmm --kconfig", statuses=[1])
    assert re.findall(r"CONFIG_(\w+)", done.stderr) == [
        "DYNAMIC_FTRACE", "FUNCTION_TRACER", "9P_FS", "NETWORK_FILESYSTEMS", "OVERLAY_FS"]


@rig.on_kernels("arm64-trixie", long=["arm64-trixie-backports", "riscv64-trixie",
                                      "riscv64-trixie-backports", "x86_64-trixie",
                                      "x86_64-trixie-backports"])
def test_the_log_needs_neither_types_nor_ftrace(kernel, tmp_path):
    image = elves.vmlinux_of(kernel, tmp_path)
    whole = image.read_bytes()
    at = images.find_btf(whole)[0]
    image.write_bytes(whole[:at] + b"\0" + whole[at + 1:])
    if kernel.name == "arm64-trixie":
        image.write_bytes(images.without_ftrace(image.read_bytes()))
    env, firmware = choose_emulator(kernel, None)
    done = launch(image, "--dmesg", "--", *firmware, env=env)
    assert done.status == 0 and f"Linux version {kernel.release}" in done.stdout

    done = rig.run("--kernel", image, "--cpus", "1", "-o", tmp_path / "out.jsonl", "--append",
                   kernel.command_line("loglevel=8 printk.time=0", False), "--", *firmware, env=env)
    log = rig.of_type(rig.read_jsonl(tmp_path / "out.jsonl.report.jsonl"), "log")
    [panic] = [line for line in log if line["message"].startswith("Kernel panic - not syncing")]
    assert (done.status, panic["level"]) == (3, 0) and panic["message"] in done.stdout
    assert [line for line in log[:100] if line["level"] < 7 and
            line["message"].split("\n")[0] not in done.stdout] == []


def write_btf(kernel, path):
    whole = kernel.vmlinuz.read_bytes()
    path.write_bytes(whole[slice(*images.find_btf(whole))])
    return path


def test_btf_from_a_file_is_the_remedy(kernel, image, tmp_path):
    image.write_bytes(images.without_btf(kernel.vmlinuz.read_bytes()))
    done = launch(image, "--btf", write_btf(kernel, tmp_path / "btf"), "--initrd", kernel.initrd,
                  "--append", 'run="workload calls --count 2 --cpu 0 --comm known"',
                  "--format", "jsonl", "--trace", "ksys_readahead")
    assert done.status == 0
    entries = rig.of_type(rig.parse_jsonl(done.stdout), "entry", comm="known")
    assert [(entry["args"]["fd"], entry["args"]["offset"]) for entry in entries] == [
        (-1000, 0), (-1000, 1)]


def test_btf_of_another_kernel(kernel, image, tmp_path):
    image.write_bytes(images.without_btf(kernel.vmlinuz.read_bytes()))
    other = write_btf(rig.Kernel("arm64-bookworm"), tmp_path / "other-btf")
    refusal(launch(image, "--btf", other, "--trace", "vfs_read"), "BTF|btf", "match|another")


def test_a_file_that_is_not_btf(kernel, image):
    image.write_text("no types here\n" * 100)
    refusal(launch(kernel.vmlinuz, "--btf", image, "--trace", "vfs_read"), "given-file", "BTF")


def test_a_pattern_that_matches_nothing(kernel):
    refusal(launch(kernel.vmlinuz, "--trace", "vfs_raed"), "'vfs_raed'", r"vfs_read\b")


def test_a_refusal_leaves_a_running_guest_unharmed(shared_guest):
    address = int(shared_guest.out("grep -m1 ' vfs_read$' /proc/kallsyms").split()[0], 16)
    before = shared_guest.monitor.read(address - 8, 24)
    refusal(rig.run("--qmp", shared_guest.qmp, "--trace", "vfs_read", "--trace", "no_such_*"),
            r"'no_such_\*'")
    assert shared_guest.monitor.state() == "running"
    assert shared_guest.monitor.read(address - 8, 24) == before
    shared_guest.assert_clean_log()


@rig.each_cpu
def test_qemu_is_not_installed(kernel, tmp_path):
    done = launch(kernel.vmlinuz, "--backend", "qemu", "--trace", "vfs_read",
                  env={"PATH": tmp_path})
    refusal(done, f"qemu-system-{kernel.arch.replace('arm64', 'aarch64')}", "install", statuses=[1])


@pytest.mark.parametrize("arguments, named", [
    (["--trac", "vfs_read"], "--trac"),
    (["--trace"], "--trace"),
    (["--count"], "--count"),
    (["--trace", "vfs_read", "--via", "pigeon"], "pigeon"),
    (["--trace", "vfs_read", "--on-full", "explode"], "explode"),
    (["--trace", "vfs_read", "--limit", "many"], "many"),
    (["--trace", "vfs_read", "--ring-size", "huge"], "huge"),
    (["--trace", "vfs_read", "--duration", "soon"], "soon"),
    (["--trace", "vfs_read", "-o", "out.json"], "--format"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_wrong_usage(kernel, tmp_path, arguments, named):
    done = launch(kernel.vmlinuz, *arguments, cwd=tmp_path)
    assert (done.status, done.stdout) == (2, "")
    assert done.stderr.startswith("vmm: ") and named in done.stderr.splitlines()[0]
    assert list(tmp_path.iterdir()) == []


def test_an_earlier_output_outlives_a_bad_kernel(image, tmp_path):
    image.write_text("not a kernel")
    output = tmp_path / "out.jsonl"
    output.write_text("an earlier trace\n")
    refusal(launch(image, "--trace", "vfs_read", "-o", output), "given-file")
    assert output.read_text() == "an earlier trace\n"

"""A developer's own build, with DWARF and no BTF, and a module with planted bugs."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import rig
from guest_images import initramfs
from rig import elves
from rig.emulators import ONE_THREAD
from rig.examples import printed
from rig.kernels import DEVELOPERS_KERNEL, planted_line

pytestmark = [pytest.mark.long, rig.on_kernels(DEVELOPERS_KERNEL)]

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "exotrace/btf"


@pytest.fixture
def recipe(kernel, tmp_path):
    """Runs a command of the manual as it is printed, in the module's folder."""
    (tmp_path / "linux").symlink_to(kernel.tree)
    folder = tmp_path / "planted"
    shutil.copytree(kernel.planted.parent, folder)

    def run(heading, commands):
        (folder / "repro.sh").write_text(f"#!/bin/sh\n/sbin/insmod planted.ko\n{commands}")
        (folder / "repro.sh").chmod(0o755)
        return rig.run("-c", printed("docs/developing-kernels.md", heading), program="sh",
                       cwd=folder, env={"PATH": f"{rig.BUILD}:{os.environ['PATH']}"})
    return run


def at(word):
    return f"planted.c:{planted_line(word)}"


def test_one_command_names_the_line_where_the_error_was_born(recipe):
    done = recipe("Where was", "echo 16 >/proc/planted/width\n! echo 13 >/proc/planted/width\n")
    assert done.status == 0
    assert re.findall(r"-EINVAL is written in (.*)", done.stdout) == [
        f"planted_check {at('einval')}"]
    assert re.findall(r"([\w.]+)(?:\(.*\))?(?: \[planted\])? = .*EINVAL.* <- (\w+ planted.c:\d+)",
                      done.stdout) == [
        ("planted_check.constprop.0", f"planted_validate {at('check')}"),
        ("planted_set_width", f"planted_width_write {at('set')}")]
    assert re.search(r"<- \w+ fs/proc/inode.c:\d+\n", done.stdout)


def test_a_use_after_free_gives_its_whole_report_and_the_guilty_call(recipe, tmp_path):
    done = recipe("Which call", "echo >/proc/planted/session\nsleep 1000\n")
    assert done.status == 5
    text = (tmp_path / "planted/crash.txt").read_text()
    last = [line for line in text.splitlines() if " <- " in line][-1]
    assert re.search(rf" planted_id_of.*<- planted_session_write {at('guilty')}$", last)
    assert re.search(rf"slab-use-after-free in planted_id_of.* at {at('use')}$", text, re.MULTILINE)
    log = rig.of_type(rig.read_jsonl(tmp_path / "planted/crash.txt.report.jsonl"), "log")
    assert re.search(r"^=+\nBUG: KASAN: slab-use-after-free in planted_id_of.*^Allocated by task"
                     r".*^Freed by task.* planted_close.*^Memory state around.*^=+$",
                     "\n".join(line["message"] for line in log), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def guest(kernel):
    with rig.PlainGuest(kernel, **ONE_THREAD) as guest:
        guest.put("/planted.ko", kernel.planted.read_bytes())
        yield guest


def addr2line(kernel, file, frames):
    """For each return address, given as (function, offset), what binutils says of its call."""
    starts = {words[2]: int(words[0], 16)
              for words in map(str.split, elves.tool(kernel, "nm", file).splitlines())
              if len(words) == 3}
    answers = elves.tool(kernel, "addr2line", "-afie", file,
                         *(hex(starts[name] + offset - 1) for name, offset in frames))
    return [[(re.sub(r"^.*linux-source-[\d.]+/(\./)?", "", path), int(line))
             for path, line in re.findall(r"^(\S+):(\d+)", answer, re.MULTILINE)]
            for answer in re.split(r"^0x\w+\n", answers, flags=re.MULTILINE)[1:]]


def test_the_lines_of_frames_are_those_of_addr2line(kernel, guest):
    with guest.attach("--debuginfo", kernel.tree, "--trace", "kmem_cache_free,schedule", "--stack",
                      "--limit", "300", "--max-overhead", "100") as vmm:
        guest.out("ls -lR /proc/sys >/dev/null; workload sleep --count 3")
        events = rig.of_type(vmm.finish(), "entry")
    names = elves.tool(kernel, "nm", "-j", kernel.tree / "vmlinux").split()
    # Behind an interrupt's entry comes the interrupted instruction itself, and no return address.
    frames = {(name, offset + inner.startswith("asm_")):
              [(line["file"], line["line"]) for line in lines] for event in events
              for inner, name, offset, lines in zip(["", *event["stack"]], event["stack"],
                                                    event["stack_offsets"], event["stack_sources"])
              if offset}
    frames = {frame: lines for frame, lines in frames.items() if names.count(frame[0]) == 1}
    assert len(frames) > 40 and max(map(len, frames.values())) > 2
    expected = addr2line(kernel, kernel.tree / "vmlinux", frames)
    assert frames == {frame: [(os.path.normpath(path), line) for path, line in lines]
                      for frame, lines in zip(frames, expected)}


def test_decode_stacktrace_takes_frames_without_debuginfo(kernel, guest):
    """The types come from the cache, where the run with debuginfo has left them."""
    [build_id] = re.findall(r"Build ID: (\w+)",
                            elves.tool(kernel, "readelf", "-n", kernel.tree / "vmlinux"))

    def stack(*flags):
        done = rig.run("--qmp", guest.qmp, "--stacks", *flags)
        return re.search(r"^init \(pid 1,.*?\n\n", done.stdout, re.MULTILINE | re.DOTALL)[0]

    ours = stack("--debuginfo", kernel.tree)
    [btf] = CACHE.glob(f"{build_id}-*.btf")
    # The script gives the line that a call returns to, and we the line of the call.
    calls = re.sub(r"\+(0x\w+)/", lambda match: f"+{int(match[1], 16) - 1:#x}/",
                   stack("--debuginfo", "none", "--btf", btf))
    theirs = subprocess.run([kernel.tree / "scripts/decode_stacktrace.sh", kernel.tree / "vmlinux"],
                            input=calls, text=True, stdout=subprocess.PIPE, check=True).stdout
    lines = re.compile(r"[\w-]+\.[chS]:\d+")
    assert "kernel/exit.c" in ours and lines.findall(ours) == lines.findall(theirs)


def test_modules_get_their_types_and_tell_of_inlining(kernel, guest):
    with guest.attach("--debuginfo", kernel.tree, "--debuginfo", kernel.planted,
                      "--trace", "planted:planted_round,planted:planted_set_width", "--ret",
                      "--trace", "loop:loop_add", "--ret") as vmm:
        guest.out("insmod /planted.ko && echo 24 >/proc/planted/width && modprobe loop max_loop=1")
        guest.out("rmmod planted loop")
        events = vmm.finish()
    assert [(call["fn"], call["args"], call["ret"]) for call in rig.of_type(events, "return")] == [
        ("planted_set_width", {"width": 24}, 0), ("loop_add", {"i": 0}, 0)]
    [added] = rig.of_type(events, "entry", fn="loop_add")
    [caller] = added["caller_source"]
    source = (kernel.tree / caller["file"]).read_text().splitlines()
    assert "loop_add(i)" in source[caller["line"] - 1]
    [notice] = rig.of_type(events, "notice", kind="inlined")
    assert f"planted_round is also inlined in planted_set_width at {at('inlined')};" \
        in notice["message"]


def test_our_vmm_boots_the_vmlinux_and_converts_a_module_despite_its_sandbox(kernel, tmp_path):
    """An emulated host would take minutes over the kernel's own DWARF, so that is done here.

    This kernel has no kvmclock.
    """
    assert rig.run("--kernel", kernel.tree, "--list", "vfs_read", "--console", "none").status == 0
    (tmp_path / "exotrace/btf").mkdir(parents=True)
    for kernels in CACHE.glob("*-00000000.btf"):
        shutil.copy(kernels, tmp_path / "exotrace/btf")
    done = rig.run(*rig.kvm_host("x86_64", "--cpus", "1")[1:], "sh", "-c",
                   f'PATH=$PATH:/usr/bin XDG_CACHE_HOME={tmp_path} exec "$@"', "sh",
                   "vmm", "--backend", "kvm", "--kernel", kernel.tree / "vmlinux", "--cpus", "1",
                   "--initrd", kernel.initrd, "--append", 'quiet run="modprobe loop max_loop=1"',
                   "--json", "--trace", "loop:loop_add", program=rig.KVM_HOST, timeout=900)
    [call] = rig.of_type(rig.parse_jsonl(done.stdout), "entry")
    assert (done.status, call["args"]) == (0, {"i": 0})
    assert call["caller_source"][0]["file"] == "drivers/block/loop.c"


@pytest.mark.parametrize("arch", ["x86_64", "arm64", "riscv"])
def test_kconfig_takes_the_whole_fragment(kernel, tmp_path, arch):
    """From the smallest 64-bit kernel, so no option that one depends on may be missing."""
    fragment = rig.run("--kconfig").stdout
    (tmp_path / "fragment").write_text(fragment + "CONFIG_64BIT=y\n")
    compiler = initramfs.COMPILER[arch.replace("riscv", "riscv64")]
    subprocess.run([kernel.tree / "scripts/kconfig/conf", "--allnoconfig", "Kconfig"], check=True,
                   cwd=tmp_path, capture_output=True, env={
                       "PATH": os.environ["PATH"], "KCONFIG_ALLCONFIG": tmp_path / "fragment",
                       "srctree": kernel.tree, "ARCH": arch, "SRCARCH": arch.removesuffix("_64"),
                       "CC": compiler, "LD": compiler.removesuffix("gcc") + "ld"})
    settings = set((tmp_path / ".config").read_text().splitlines())
    assert not {line for line in fragment.splitlines() if line.startswith("CONFIG_")} - settings

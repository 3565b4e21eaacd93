"""What a BPF tool sees of the guest, beside what the guest itself has in those files."""

import os
import platform
import re
import struct
import subprocess
import time
from pathlib import Path

import pytest

import rig
from rig import images
from rig.memory import guest_with_open_memory

on_kernels = rig.on_kernels("arm64-trixie", long=rig.ALL)

TRACING = "/sys/kernel/tracing"
EQUAL = ["/proc/version", "/proc/partitions", "/proc/sys/kernel/pid_max",
         "/proc/sys/kernel/perf_event_max_stack", "/proc/sys/kernel/osrelease",
         "/proc/sys/kernel/hostname", "/sys/devices/system/cpu/possible",
         "/sys/devices/system/cpu/online", "/sys/devices/system/cpu/present"]
# Two partitions of the RAM disk, in an MBR.
TABLE = bytes(446) + b"".join(struct.pack("<4xB3xII", 0x83, start, 512) for start in (8, 1024))
TABLE = TABLE.ljust(510, b"\0") + b"\x55\xaa"


class Shell:
    """One shell as the tool. Its files are also ours to read, through its root."""

    def __init__(self, vmm):
        self.vmm = vmm
        self.root = Path("/proc", self.out("echo $$").strip(), "root")

    def out(self, command):
        start = len(self.vmm.out.data)
        self.vmm.write(f"{command}\necho '<end>'\n")
        return self.vmm.out.text(start, self.vmm.out.expect("<end>\n", start).start())

    def read(self, path):
        return (self.root / path.lstrip("/")).read_bytes()

    def text(self, path):
        return self.read(path).decode()


@pytest.fixture(scope="module")
def guest(shared_guest):
    shared_guest.put("/tmp/disk", TABLE.ljust(1 << 20, b"\0"))
    shared_guest.out("modprobe ext4 && modprobe loop max_part=3 && losetup /dev/loop0 /tmp/disk && "
                     "blockdev --rereadpt /dev/loop0 && hostname likeness && "
                     "echo 54321 >/proc/sys/kernel/pid_max")
    return shared_guest


@pytest.fixture(scope="module")
def tool(guest):
    with rig.Process(rig.VMM, "--qmp", guest.qmp, "--bpf", "sh") as vmm:
        yield Shell(vmm)
        vmm.write("exit\n")
        assert (vmm.wait(), vmm.stderr) == (0, "")


@on_kernels
def test_plain_files(guest, tool):
    assert {path: tool.text(path) for path in EQUAL} == {
        path: guest.out(f"cat {path}") + "\n" for path in EQUAL}
    assert "loop0p2" in tool.text("/proc/partitions")
    assert tool.out("uname -snrvm") == guest.out("uname -snrvm") + "\n"


def symbols(text):
    """The guest marks a module's exported symbols with capitals, and lists its labels."""
    lines = text.splitlines()
    return ([line for line in lines if "\t" not in line],
            sorted(line.lower() for line in lines if "\t" in line and "[bpf]" not in line and
                   not re.match(r"\S+ . (\$|\.L|L0)", line)))


@on_kernels
def test_symbols_and_modules(guest, tool):
    core, modules = symbols(guest.fetch("cat /proc/kallsyms").decode())
    assert modules and symbols(tool.text("/proc/kallsyms")) == (core, modules)
    assert tool.text("/proc/modules") == guest.out("cat /proc/modules") + "\n"


@on_kernels
def test_functions(guest, tool):
    path = f"{TRACING}/available_filter_functions"
    own = {line for line in guest.fetch(f"cat {path}").decode().splitlines()
           if "__ftrace_invalid_address" not in line}
    assert set(tool.text(path).splitlines()) == own


def formats(text):
    return sorted(re.split("^(?=name: )", text, flags=re.MULTILINE)[1:])


@on_kernels
def test_every_event(guest, tool):
    listed = tool.text(f"{TRACING}/available_events").split()
    assert sorted(listed) == sorted(guest.fetch(f"cat {TRACING}/available_events").decode().split())
    own = guest.fetch(f"cd {TRACING}/events && sed 's|:|/|; s|$|/format|' ../available_events | "
                      "xargs cat; cd /").decode()
    shown = ""
    for event in listed:
        folder = f"{TRACING}/events/{event.replace(':', '/')}"
        text = tool.text(f"{folder}/format")
        assert "\nID: " + tool.text(f"{folder}/id") in text
        shown += text
    assert formats(shown) == formats(own)
    assert {"syscalls:sys_enter_openat", "ext4:ext4_sync_fs"} <= set(listed)
    assert tool.out("cat /sys/kernel/debug/tracing/available_events").split() == listed


def declarations(folder):
    """As pahole reads them, by name: those of a module have other numbers beside a longer core."""
    wanted = "task_struct,journal_s,transaction_s,recovery_info,passtype"
    return subprocess.run(["pahole", "-F", "btf", f"--btf_base={folder}/vmlinux", "-C", wanted,
                           folder / "jbd2"], check=True, capture_output=True).stdout


@on_kernels
def test_types(guest, tool, tmp_path):
    shown = tool.root / "sys/kernel/btf"
    assert sorted(os.listdir(shown)) == sorted(guest.out("ls -1 /sys/kernel/btf | cat").split())
    for name in ("vmlinux", "jbd2"):
        (tmp_path / name).write_bytes(guest.fetch(f"cat /sys/kernel/btf/{name}"))
    own, served = (images.Btf((folder / "vmlinux").read_bytes()).records[1:]
                   for folder in (tmp_path, shown))
    assert [record[1:] for record in served[:len(own)]] == [record[1:] for record in own]
    is_foreign = guest.kernel.arch != platform.machine().replace("aarch64", "arm64")
    assert [record[1] for record in served[len(own):]][-1:] == [images.Btf.STRUCT] * is_foreign
    # This pahole cannot read the longer header of later kernels, which the served files lack.
    if struct.unpack_from("<I", (tmp_path / "vmlinux").read_bytes(), 4) == (24,):
        assert declarations(shown) == declarations(tmp_path)
    assert re.search(rb"struct journal_s \{\n\t(long )?unsigned (long|int) +j_flags;",
                     declarations(shown))


def memory(text):
    return {line.split(":")[0]: int(line.split()[1]) for line in text.splitlines()}


@on_kernels
def test_memory_and_load_follow_the_guest(guest, tool):
    before = memory(tool.text("/proc/meminfo"))
    last = int(guest.out("dd if=/dev/zero of=/tmp/ballast bs=1M count=32 status=none; "
                         "sh -c 'echo $$'"))
    rig.wait_until(lambda: int(tool.text("/proc/loadavg").split()[4]) >= last, "fresh files")
    shown, own = memory(tool.text("/proc/meminfo")), memory(guest.out("cat /proc/meminfo"))
    assert shown["MemTotal"] == own["MemTotal"] and shown["Cached"] > before["Cached"] + 30000
    assert shown == {name: pytest.approx(own[name], abs=8192) for name in shown}
    assert int(tool.out("getconf _PHYS_PAGES")) * os.sysconf("SC_PAGESIZE") == own["MemTotal"] << 10
    guest.out("rm /tmp/ballast")

    def load(text):
        *loads, _, threads, _ = re.split("[ /]", text)
        return [float(load) for load in loads], int(threads)

    rig.wait_until(lambda: load(guest.out("read -r line </proc/loadavg; echo $line")) ==
                   load(tool.text("/proc/loadavg")), "the guest's own load")


@on_kernels
def test_disk_statistics(guest, tool):
    guest.out("dd if=/dev/zero of=/dev/vda bs=64k count=40 oflag=direct status=none; sync")
    own = guest.out("cat /proc/diskstats") + "\n"
    assert re.search(r" vda( \d+){4} [1-9]", own)
    rig.wait_until(lambda: tool.text("/proc/diskstats") == own, own, 20)


@on_kernels
def test_clocks(guest, tool):
    """The guest's clock stands still in each pause, so the tool's may have got a little ahead."""
    before = float(guest.out("cat /proc/uptime").split()[0])
    clocks = tool.out("/usr/bin/python3 -Sc 'import time; "
                      "print(time.monotonic(), time.clock_gettime(time.CLOCK_BOOTTIME))'").split()
    after = float(guest.out("cat /proc/uptime").split()[0])
    assert abs(time.monotonic() - before) > 1
    assert all(before - 0.1 < float(clock) < after + 0.1 for clock in clocks)
    rig.wait_until(lambda: after < float(tool.text("/proc/uptime").split()[0]) < after + 60,
                   "the guest's uptime")


@on_kernels
def test_nothing_of_the_host_shows(tool):
    assert tool.out("ls /proc /sys /boot /lib/modules 2>/dev/null | grep -v :").split() == [
        "diskstats", "kallsyms", "loadavg", "meminfo", "modules", "partitions", "self", "sys",
        "thread-self", "uptime", "version", "bus", "devices", "kernel"]
    assert tool.out("{ getent passwd; getent group; getent passwd 65534; } | cut -d: -f1") == (
        "root\nroot\n")
    assert tool.out("readlink /proc/self/exe").endswith("/readlink\n")
    assert "Read-only" in tool.out("(echo 1 >/proc/sys/kernel/pid_max) 2>&1")
    for call in ("if_indextoname(1)", "if_nameindex()"):
        assert "OSError" in tool.out(f"/usr/bin/python3 -Sc 'import socket; socket.{call}' 2>&1")


@on_kernels
def test_a_module_comes_and_goes(guest, tool):
    event = tool.root / "sys/kernel/tracing/events/ext4/ext4_sync_fs/id"
    guest.out("rmmod ext4 && modprobe dummy")
    rig.wait_until(lambda: "dummy" in tool.text("/proc/modules") and not event.exists(), "the news")
    assert "dummy_xmit\t[dummy]\n" in tool.text("/proc/kallsyms")
    assert "dummy_xmit [dummy]\n" in tool.text(f"{TRACING}/available_filter_functions")
    assert tool.read("/sys/kernel/btf/dummy") and "[ext4]" not in tool.text("/proc/kallsyms")


@pytest.mark.long
def test_names_that_would_be_paths(tmp_path):
    with guest_with_open_memory(rig.Kernel("arm64-trixie"), tmp_path) as guest:
        guest.out("modprobe dummy")
        for symbol, name in [("init_uts_ns", guest.kernel.release), ("__this_module", "dummy")]:
            address = int(guest.out(f"grep -w {symbol} /proc/kallsyms").split()[0], 16)
            near = b"".join(struct.pack("<Q", guest.memory.word(address + at))
                            for at in range(0, 256, 8))
            guest.memory.write(address + near.index(name.encode()), b"../x;y\0")
        vmm = rig.run("--qmp", guest.qmp, "--bpf", "sh", "-c", "uname -r; ls /sys/kernel/btf/..")
    assert (vmm.status, vmm.stdout.split()) == (0, ["_._x_y", "btf", "debug", "tracing"])

"""--dump: a file of a guest's memory says what the guest did, or says what it lacks."""

import mmap
import os
import re
import shutil
import signal
import struct
import subprocess
from types import SimpleNamespace

import pytest

import rig
from rig import dumps, inspection
from rig.debugger import Debugger
from rig.dumps import assert_dump_is_like_guest, dump, listings
from rig.inspection import WIDEST_CPU, panic
from rig.libvirt import LibvirtGuest

PT_LOAD, PT_NOTE = 1, 4
MIB = 1 << 20
# One CPU is enough for what happens to a file.
one_kernel = rig.on_kernels(rig.ONE_PER_CPU[0])


@pytest.fixture
def folder(tmp_path):
    """pytest would keep the gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def listings_of(path, *flags):
    vmm = rig.run("--dump", path, "--json", *flags)
    assert (vmm.status, vmm.stderr) == (0, "")
    return rig.parse_jsonl(vmm.stdout)


def vcpus_in(events):
    return [stack for stack in rig.of_type(events, "stack") if "vcpu" in stack]


def log_in(events):
    return [record["message"] for record in rig.of_type(events, "log")]


def assert_refused(path, words, **options):
    vmm = rig.run("--dump", path, "--ps", **options)
    assert (vmm.status, vmm.stdout) == (1, "") and re.search(words, vmm.stderr), vmm.stderr


def shell(command, *arguments):
    subprocess.run(["sh", "-ec", command, "sh", *arguments], check=True, capture_output=True,
                   timeout=rig.DEADLINE)


def patched(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)
    return path


@pytest.fixture(scope="module")
def taken(kernel, tmp_path_factory):
    """Dumps of a guest with one vCPU in user mode, and what it said before."""
    folder = tmp_path_factory.mktemp("dumps")
    with rig.RestoredGuest(kernel) as guest:
        guest.out("modprobe dummy")
        sleeper = inspection.start_sleeper(guest)
        asleep = inspection.frames_in(guest.out(f"cat /proc/{sleeper}/stack"))[1:]
        modules = [row[0] for row in inspection.modules_said(guest)]
        inspection.stop_in_user_mode(guest, 1)
        taken = SimpleNamespace(
            triage=rig.run("--qmp", guest.qmp, "--triage").stdout,
            live=listings("--qmp", guest.qmp), sleeper=sleeper, asleep=asleep, modules=modules,
            elf=dump(guest, folder / "elf"), flat=dump(guest, folder / "flat", format="kdump-zlib"),
            kdump=folder / "kdump")
    shell('makedumpfile -R "$1" <"$2"', taken.kdump, taken.flat)
    yield taken
    shutil.rmtree(folder)


@rig.on_kernels(*rig.ONE_PER_CPU, long=rig.ALL)
@pytest.mark.parametrize("form", ["elf", "flat", "kdump"])
def test_a_dump_gives_the_listings_of_the_paused_guest(taken, form):
    events = listings("--dump", getattr(taken, form))
    assert events == taken.live
    assert [module["name"] for module in rig.of_type(events, "module")] == taken.modules
    [stack] = rig.of_type(events, "stack", tid=taken.sleeper)
    assert inspection.frames_of(stack)[-len(taken.asleep):] == taken.asleep
    [busy] = [stack for stack in vcpus_in(events) if stack.get("user")]
    assert (busy["comm"], busy["cpu"]) == ("sh", 0)


@rig.on_kernels(*rig.ONE_PER_CPU, long=rig.ALL)
def test_a_dump_gives_the_triage_of_the_paused_guest(taken):
    def lines(page):
        """Only these tell a dump from a guest that its owner has paused."""
        return [re.sub(r"^(Guest +\w+|Found .*)", "", line) for line in page.splitlines()]

    vmm = rig.run("--dump", taken.elf, "--triage")
    assert (vmm.status, vmm.stderr) == (0, "") and "sleep 10000" in vmm.stdout
    assert lines(vmm.stdout) == lines(taken.triage)


@one_kernel
def test_a_dump_is_served_on_the_socket(taken):
    with rig.Vmm("--dump", taken.elf, socket=True) as vmm:
        vmm.err.expect("vmm: listening")
        client = vmm.client()
        assert client.call("status")["backend"] == "dump"
        assert client.call("guest.ps") == rig.of_type(taken.live, "task")
        assert client.call("guest.read", expr="init_task.comm")["value"] == "swapper/0"
        assert client.call("functions.list", pattern="vfs_read")[0]["fn"] == "vfs_read"
        assert "sleep 10000" in client.call("guest.triage", format="text")
        frame = client.call("guest.top", interval=0.01)
        assert all(task.get("cpu_percent") is None for task in rig.of_type(frame, "task"))
        for method, params in ("tracer.attach", {"functions": ["vfs_read"]}), ("vm.resume", {}):
            with pytest.raises(rig.RpcError, match="dump"):
                client.call(method, params)
        assert vmm.stop() == 0


@one_kernel
def test_gzip_and_pipes_are_read(taken, folder):
    shell('gzip -1 <"$1" >"$2"', taken.kdump, folder / "kdump.gz")
    assert listings("--dump", folder / "kdump.gz", env={"TMPDIR": folder}) == taken.live
    assert os.listdir(folder) == ["kdump.gz"]
    os.mkfifo(folder / "pipe")
    for path in taken.flat, taken.kdump:
        with rig.Process("cp", path, folder / "pipe"):
            assert listings("--dump", folder / "pipe") == taken.live
    assert_refused(taken.flat, "cannot copy it to .*/nowhere.*TMPDIR",
                   env={"TMPDIR": folder / "nowhere"})
    patched(folder / "kdump.gz", (folder / "kdump.gz").stat().st_size - 8, b"sum?")
    assert_refused(folder / "kdump.gz", "gzip data is damaged")


def test_a_signal_ends_the_wait_for_a_pipe(folder):
    os.mkfifo(folder / "pipe")
    with rig.Process(rig.VMM, "--dump", folder / "pipe", "--ps") as vmm, open(folder / "pipe", "w"):
        vmm.send_signal(signal.SIGTERM)
        assert vmm.wait() == -signal.SIGTERM


@one_kernel
@pytest.mark.parametrize("form", ["elf", "flat", "kdump"])
def test_a_truncated_dump_is_right_or_fails(taken, folder, form):
    """The kernel's first page tables are at the end of RAM."""
    whole = getattr(taken, form)
    cut, size = folder / "cut", whole.stat().st_size
    shell('cp --sparse=always "$1" "$2"', whole, cut)
    for length in size - 100, size - 70000, size * 99 // 100, size // 2, 200000, 5000, 300, 20:
        os.truncate(cut, length)
        vmm = rig.run("--dump", cut, *dumps.LISTINGS)
        assert "is truncated" in vmm.stderr, length
        assert vmm.status == 1 or (vmm.status, rig.parse_jsonl(vmm.stdout)) == (0, taken.live)
        assert vmm.status == 1 or length > size // 2


@one_kernel
def test_a_missing_page_is_named_if_it_is_needed(taken, folder):
    """A stack that cannot be read would otherwise pass for a short one."""
    [(_, offset, address, size)] = [row for row in dumps.segments(taken.elf) if row[0] == PT_LOAD]
    [(_, notes, _, notes_size)] = [row for row in dumps.segments(taken.elf) if row[0] == PT_NOTE]
    [stack] = rig.of_type(taken.live, "stack", tid=taken.sleeper)
    [start] = rig.of_type(listings_of(taken.elf, "--list", "do_nanosleep"), "function")
    returns_to = int(start["address"], 16) + dict(inspection.frames_of(stack))["do_nanosleep"]
    with open(taken.elf, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        holes = sorted({(found.start() - offset) & -4096 for found in
                        re.finditer(re.escape(struct.pack("<Q", returns_to)), data)})
    holed = folder / "holed"
    shell('cp --sparse=always "$1" "$2"', taken.elf, holed)
    parts = [(PT_NOTE, notes, 0, notes_size)] + [
        (PT_LOAD, offset + start, address + start, end - start)
        for start, end in zip([0] + [hole + 4096 for hole in holes], holes + [size])]
    patched(holed, 32, struct.pack("<Q", holed.stat().st_size))
    patched(holed, 56, struct.pack("<H", len(parts)))
    patched(holed, holed.stat().st_size, b"".join(
        struct.pack("<I4xQ8xQQQ8x", *part, part[-1]) for part in parts))
    assert listings_of(holed, "--lsmod") == rig.of_type(taken.live, "module")
    vmm = rig.run("--dump", holed, "--stacks", "--json")
    assert vmm.status == 1 and vcpus_in(rig.parse_jsonl(vmm.stdout)) == vcpus_in(taken.live)
    missing = int(re.search(r"incomplete.* (0x\w+)", vmm.stderr)[1], 16)
    assert (missing - address) & -4096 in holes


@one_kernel
def test_vcpus_that_are_outside_the_kernel_are_told(taken, folder):
    """One vCPU calls a null pointer, and then both are as after a reset."""
    [(_, notes, _, size)] = [row for row in dumps.segments(taken.elf) if row[0] == PT_NOTE]
    copy = folder / "copy"
    shell('cp --sparse=always "$1" "$2"', taken.elf, copy)
    second = next(index for index, stack in enumerate(vcpus_in(taken.live)) if not stack["user"])
    registers = [notes + vcpu * size // 2 + 20 + 112 for vcpu in range(2)]
    patched(copy, registers[second] + 8 * 32, bytes(8))
    strayed = vcpus_in(listings_of(copy, "--stacks"))[second]
    live = vcpus_in(taken.live)[second]
    assert (int(strayed["pc"], 16), strayed["tid"]) == (0, live["tid"])
    assert strayed["stack"][-2:] == live["stack"][-2:]
    for offset in registers:
        patched(copy, offset, bytes(8 * 33) + b"\5")
    vmm = rig.run("--dump", copy, "--lsmod", "--json")
    assert (vmm.status, rig.parse_jsonl(vmm.stdout)) == (0, rig.of_type(taken.live, "module"))
    assert "may be from an earlier boot" in vmm.stderr


@rig.on_kernels("riscv64-trixie")
def test_a_vcpu_that_has_just_entered_the_firmware_has_no_stack(kernel, folder):
    def came_from_the_kernel():
        debugger.step()
        debugger.run_to(int(entry, 16))
        vcpus = re.findall(r"\bpc +(\w+).*?x2/sp +(\w+)", guest.monitor.human("info registers -a"),
                           re.DOTALL)
        return (any(pc == entry and sp.startswith("ff") for pc, sp in vcpus)
                and any(pc.startswith("ff") for pc, _ in vcpus))

    with rig.RestoredGuest(kernel) as guest:
        guest.out("while :; do taskset 1 true; taskset 2 true; done & sleep 0.1")
        entry = re.search(r"mtvec +(\w+)", guest.monitor.human("info registers"))[1]
        debugger = Debugger(guest)
        rig.wait_until(came_from_the_kernel, "a call of the firmware")
        events = assert_dump_is_like_guest(guest, folder / "dump")
    assert [stack["stack"] for stack in vcpus_in(events)
            if int(stack["pc"], 16) == int(entry, 16)] == [[]]


def elf_core(machine, notes=b""):
    """With one page of memory."""
    header = struct.pack("<4s3B9xHHI8xQ8x4x3H6x", b"\x7fELF", 2, 1, 1, 4, machine, 1, 64, 64, 56, 2)
    table = struct.pack("<I4xQ16xQQ8x", PT_NOTE, 176, len(notes), 0)
    table += struct.pack("<I4xQ8xQQQ8x", PT_LOAD, 176 + len(notes), MIB, 4096, 4096)
    return header + table + notes + bytes(4096)


def note(kind, data, name=b"CORE"):
    header = struct.pack("<3I", len(name) + 1, len(data), kind)
    return header + name + bytes(4 - len(name) % 4) + data


@pytest.mark.parametrize("words, data", [
    ("is empty", b""),
    ("neither an ELF core nor", b"[    0.000000] Linux version 6.12\n"),
    ("compressed with xz", b"\xfd7zXZ\0" + bytes(100)),
    ("compressed with zstd", b"\x28\xb5\x2f\xfd" + bytes(100)),
    ("migration stream", b"QEVM" + bytes(100)),
    ("Windows", b"PAGEDU64" + bytes(100)),
    ("none of arm64, riscv64 and x86-64", elf_core(21)),
    ("core file of a process", elf_core(62, note(1, bytes(336)) + note(6, bytes(16)))),
    ("registers are not those", elf_core(183, note(1, bytes(148)))),
    ("notes are damaged", elf_core(183, note(1, bytes(392))[:-4])),
    ("gdb's core of a process", elf_core(62)[:60] + b"\x09" + elf_core(62)[61:]),
    ("no valid page size", elf_core(62, note(0, b"PAGESIZE=0\n\0", b"VMCOREINFO"))),
    *(("no kernel writes", elf_core(62, note(1, bytes(336)) + note(0, text, b"VMCOREINFO")))
      for text in (b".AGESIZE=4096\n\0\0", b"SIZE(a)=1\nSIZE(a.b)=2\n\0\0", b"A=1\nA.b=2\n\0\0")),
    ("more than 1024 CPUs", elf_core(183, note(1, bytes(392)) * 1025)),
    ("has no Linux kernel", elf_core(243, note(1, bytes(376)))),
    ("no valid place", b"makedumpfile".ljust(4096, b"\0") + struct.pack(">qq", -2, 1) + b"x"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_foreign_file_is_named(tmp_path, words, data):
    (tmp_path / "file").write_bytes(data)
    assert_refused(tmp_path / "file", words)


def test_other_things_than_dumps_are_named(tmp_path):
    assert_refused(tmp_path, "is a directory")
    assert_refused(tmp_path / "missing", "missing.*No such file")
    assert_refused("/dev/zero", "neither an ELF core nor")
    assert_refused(rig.VMM, "is a program or a kernel")


@pytest.mark.parametrize("program, machine", [
    ("qemu-system-x86_64", "pc"), ("qemu-system-aarch64", "virt"), ("qemu-system-riscv64", "virt")])
def test_a_dump_without_linux_is_explained(folder, program, machine):
    qmp = rig.process.short_folder() / "qmp"
    with rig.Process(program, "-nodefaults", "-display", "none", "-M", machine, "-m", "32M", "-S",
                     "-cpu", "max" if "aarch64" in program else "rv64" if "riscv" in program else
                     "qemu64", "-qmp", f"unix:{qmp},server=on,wait=off", cwd=folder):
        rig.wait_until(lambda: rig.listens(qmp), "QEMU's monitor")
        dump(SimpleNamespace(monitor=rig.Monitor(qmp)), folder / "elf")
    shutil.rmtree(qmp.parent)
    assert_refused(folder / "elf", "still in its firmware")


@pytest.mark.long
@rig.on_kernels(*rig.ALL, "arm64-trixie+16k", "arm64-trixie+clang")
def test_an_isolated_and_then_panicked_guest_is_dumped(kernel, folder):
    """The widest CPU brings pointer authentication, 52-bit addresses and five-level paging."""
    with rig.PlainGuest(kernel, cpu=WIDEST_CPU[kernel.arch], kpti=True, append="pti=on",
                        memory="512M") as guest:
        inspection.stop_in_user_mode(guest, 2)
        events = assert_dump_is_like_guest(guest, folder / "dump")
        assert [(stack["user"], stack["comm"]) for stack in vcpus_in(events)] == [(True, "sh")] * 2
        guest.monitor.call("cont")
        guest.process.out.expect("end Kernel panic", panic(guest, 1))
        guest.monitor.call("stop")
        events = assert_dump_is_like_guest(guest, folder / "dump", paging=True)
        assert "sysrq_handle_crash" in rig.of_type(vcpus_in(events), "stack", cpu=1)[0]["stack"]
        assert "end Kernel panic" in log_in(events)[-1]


@pytest.mark.long
@rig.on_kernels("riscv64-trixie")
@pytest.mark.parametrize("append", ["no4lvl", "no5lvl"])
def test_shallower_page_tables_are_found(kernel, folder, append):
    with rig.PlainGuest(kernel, append=append, memory="512M") as guest:
        inspection.stop_in_user_mode(guest, 1)
        assert_dump_is_like_guest(guest, folder / "dump")


@pytest.mark.long
@rig.on_kernels("arm64-trixie")
def test_a_guest_that_has_given_qemu_its_vmcoreinfo_is_dumped(kernel, folder):
    """That note's page size is not the 64 KiB of QEMU's compressed arm64 dumps."""
    shell('dpkg-deb --fsys-tarfile "$1" | tar -xO --wildcards "*/qemu_fw_cfg.ko.xz" | xz -d >"$2"',
          next(kernel.folder.glob("packages/*.deb")), folder / "module")
    with rig.PlainGuest(kernel, memory="512M", qemu=["-device", "vmcoreinfo"]) as guest:
        guest.put("/tmp/module", (folder / "module").read_bytes())
        guest.out("insmod /tmp/module")
        guest.monitor.call("stop")
        assert_dump_is_like_guest(guest, folder / "dump", format="kdump-zlib")
        with open(dump(guest, folder / "dump"), "rb") as file:
            assert b"SYMBOL(swapper_pg_dir)" in file.read(16384)
        assert_dump_is_like_guest(guest, folder / "dump")


@pytest.mark.long
@rig.on_kernels("x86_64-trixie", "arm64-trixie")
def test_virsh_dumps_are_read(kernel, folder):
    with LibvirtGuest(kernel) as guest:
        inspection.start_sleeper(guest)
        guest.virsh("suspend")
        live = listings("--connect", guest.daemon.uri, "--domain", guest.name)
        path = guest.daemon.folder / "dump"
        for form in "elf", "kdump-zlib":
            guest.virsh("dump", path, "--memory-only", "--format", form)
            assert listings("--dump", path) == live
            path.unlink()
        guest.virsh("dump", path)
        assert_refused(path, "give virsh dump --memory-only")


@pytest.fixture(scope="module")
def crashed(kernel, tmp_path_factory):
    """The last of three CPUs panics, while the first runs a program and the second is offline."""
    folder = tmp_path_factory.mktemp("vmcore")
    disk = folder / "vmcore"
    disk.touch()
    os.truncate(disk, 1024 * MIB)
    with rig.PlainGuest(kernel, append=dumps.CRASH_KERNEL, memory="768M", cpus=3,
                        disks=[disk]) as guest:
        dumps.load_crash_kernel(guest)
        guest.out("modprobe dummy; echo 0 >/sys/devices/system/cpu/cpu1/online")
        sleeper = inspection.start_sleeper(guest)
        said = SimpleNamespace(
            sleeper=sleeper, modules=[row[0] for row in inspection.modules_said(guest)],
            asleep=inspection.frames_in(guest.out(f"cat /proc/{sleeper}/stack"))[1:],
            spinner=int(guest.out("taskset 1 sh -c 'while :; do :; done' & sleep 1; echo $!")))
        said.console = dumps.crash(guest, 2)
        said.vmcore = dumps.save_vmcore(guest, disk)
        guest.monitor.call("stop")
        said.successor = listings("--qmp", guest.qmp)
        said.both = dump(guest, folder / "both")
    yield said
    shutil.rmtree(folder)


def first_tid_in(vmcore):
    """What the crashing kernel wrote down for its first CPU: pr_pid of the first note."""
    with open(vmcore, "rb") as file:
        file.seek(next(offset for kind, offset, _, _ in dumps.segments(vmcore) if kind == PT_NOTE))
        name, tid = struct.unpack("<12x8s32xI", file.read(56))
    assert name.startswith(b"CORE\0")
    return tid


def assert_is_the_crashed_kernel(events, crashed):
    assert [module["name"] for module in rig.of_type(events, "module")] == crashed.modules
    assert rig.of_type(events, "task", pid=crashed.sleeper, comm="sleep", state="S")
    [stack] = rig.of_type(events, "stack", tid=crashed.sleeper)
    assert inspection.frames_of(stack)[-len(crashed.asleep):] == crashed.asleep
    assert "Kernel panic - not syncing: sysrq triggered crash" in log_in(events)
    spinning, panicking = vcpus_in(events)
    # That is the spinner, unless a kernel thread has just taken its place.
    assert (spinning["cpu"], spinning["tid"]) == (0, first_tid_in(crashed.vmcore))
    assert rig.of_type(events, "task", pid=crashed.spinner, state="R")
    assert panicking["cpu"] == 2
    assert panicking["tid"] == int(re.search(r"CPU: 2 .*PID: (\d+)", crashed.console)[1])
    logged = inspection.frames_in(crashed.console)
    logged = logged[[name.split(".")[0] for name, _ in logged].index("__handle_sysrq"):]
    assert inspection.frames_of(panicking)[-len(logged):] == logged
    assert panicking["stack"][0] == "__crash_kexec" and "panic" in panicking["stack"]


# kexec-tools gives Debian 12's arm64 kernel a /proc/vmcore that faults, and lacks RISC-V.
with_kdump = rig.on_kernels("x86_64-bookworm", "x86_64-trixie", "x86_64-trixie-backports",
                            "arm64-trixie", "arm64-trixie-backports")


@pytest.mark.long
@with_kdump
def test_a_vmcore_holds_the_crashed_kernel(crashed, folder):
    events = listings("--dump", crashed.vmcore)
    assert_is_the_crashed_kernel(events, crashed)
    with open(crashed.vmcore, "rb") as file:
        name = file.read(MIB).index(b"VMCOREINFO\0")
    unnamed = patched(shutil.copyfile(crashed.vmcore, folder / "unnamed"), name, b"X")
    assert listings("--dump", unnamed) == events


@pytest.mark.long
@with_kdump
def test_a_dump_with_two_kernels_shows_the_one_that_runs(crashed):
    events = listings("--dump", crashed.both)
    assert "nr_cpus=1" in next(line for line in log_in(events) if "Kernel command line" in line)
    assert events == crashed.successor


@pytest.mark.long
@rig.on_kernels("x86_64-bookworm")
@pytest.mark.parametrize("flags", ["-c -d 31", "-l -d 1", "-E -d 31", "-F -l -d 31", "-F -E -d 31"])
def test_a_vmcore_is_read_after_makedumpfile(crashed, folder, flags):
    shell(f'makedumpfile {flags} "$1" {">" * ("-F" in flags)}"$2"', crashed.vmcore, folder / "dump")
    vmm = rig.run("--dump", folder / "dump", *dumps.LISTINGS)
    assert vmm.status == 0, vmm.stderr
    events, whole = rig.parse_jsonl(vmm.stdout), listings("--dump", crashed.vmcore)
    assert_is_the_crashed_kernel(events, crashed)
    assert ("filtered out" in vmm.stderr) == (events != whole)
    # An ELF file leaves out only long runs of pages.
    assert "-E" in flags or (events != whole) == ("-d 31" in flags)
    for event, full in zip(events, whole, strict=True):
        assert event in (full, {**full, "cmdline": None})
    assert rig.run("--dump", folder / "dump", "--triage").status == 0

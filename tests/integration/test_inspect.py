"""What vmm reads from a running guest, against what the guest itself says."""

import re
from collections import Counter

import pytest

import rig
from rig import images, inspection
from rig.inspection import inspect
from rig.programs import put_program

pytestmark = rig.on_kernels("arm64-bookworm", "riscv64-trixie", "x86_64-trixie-backports",
                            long=[*rig.ALL, *rig.FLAVOURS])

BUSY_WORKER = re.compile(r"(kworker/u?\d+:\d+H?)[-+].*")
LABEL = re.compile(r"\$|\.L|L0")


def symbols_in(text):
    """Assemblers' labels are no symbols, and the case of a module's types only marks exports."""
    rows = [line.split() for line in text.splitlines()]
    return ([row for row in rows if len(row) == 3],
            sorted((row[0], row[1].lower(), *row[2:]) for row in rows
                   if len(row) == 4 and not LABEL.match(row[2])))


@pytest.fixture(scope="module")
def kallsyms(shared_guest):
    shared_guest.out("modprobe loop")
    return shared_guest.fetch("cat /proc/kallsyms").decode()


def test_symbols_equal_kallsyms(shared_guest, kallsyms):
    core, modules = symbols_in(kallsyms)
    dump = rig.run(shared_guest.qmp, program=rig.BUILD / "programs/symbols")
    assert dump.status == 0, dump.stderr
    assert len(core) > 10000 and modules
    assert symbols_in(dump.stdout) == (core, modules)


def test_sites_equal_the_functions_that_ftrace_offers(shared_guest, kallsyms):
    offered = shared_guest.fetch("cat /sys/kernel/tracing/available_filter_functions").decode()
    said = Counter(line for line in offered.splitlines() if "__ftrace_invalid_address" not in line)
    sites = inspect(shared_guest, "--list", "*")
    seen = Counter(site["fn"] + (f" [{site['module']}]" if "module" in site else "")
                   for site in sites)
    assert not seen - said
    assert any(site.get("module") == "loop" and site["fn"] == "lo_ioctl" for site in sites)

    # The guest names the record of an overridden weak function after the symbol before it. That
    # shows as one name too many, unless that symbol has no site of its own.
    bearers = Counter(" ".join(line.split()[2:]) for line in kallsyms.splitlines())
    unexplained = {name for name in said - seen if seen[name] < bearers[name]}
    assert unexplained <= {"__bpf_tramp_exit", "set_fs"}


def test_prototypes_come_from_the_core_and_from_modules(kernel, shared_guest):
    shared_guest.out("modprobe loop")
    prototypes = {site["fn"]: site.get("prototype")
                  for site in inspect(shared_guest, "--list", "vfs_read,loop:lo_ioctl")}
    assert prototypes["vfs_read"] == (
        "ssize_t vfs_read(struct file *file, char *buf, size_t count, loff_t *pos)")
    assert bool(prototypes["lo_ioctl"]) == ("CONFIG_DEBUG_INFO_BTF_MODULES" in kernel.config)
    if prototypes["lo_ioctl"]:
        assert prototypes["lo_ioctl"].startswith("int lo_ioctl(struct block_device *bdev, ")


def tasks_said(guest):
    text = guest.fetch("grep -E '^(Name|Tgid|Pid|PPid|Uid):' /proc/[0-9]*/task/*/status -hs; true")
    fields = r"Name:\t(.*)\nTgid:\t(\d+)\nPid:\t(\d+)\nPPid:\t(\d+)\nUid:\t\d+\t(\d+)"
    return {(name, *map(int, numbers)) for name, *numbers in re.findall(fields, text.decode())}


def test_ps_agrees_with_proc(shared_guest):
    threads = shared_guest.start_workload("calls --endless --threads --comm busy")
    sleeper = inspection.start_sleeper(shared_guest)
    shared_guest.out(f"kill -STOP {threads.pid}; until grep -q stopped /proc/{threads.pid}/status;"
                     " do :; done")
    before = tasks_said(shared_guest)
    tasks = {task["tid"]: task for task in inspect(shared_guest, "--ps")}
    after = tasks_said(shared_guest)
    shared_guest.out(f"kill -CONT {threads.pid}; kill {sleeper}")
    threads.stop()

    # Workers come and go, and their names end with what they did last, which may change back.
    for name, pid, tid, ppid, uid in before & after:
        task = tasks[tid]
        assert (task["pid"], task["ppid"], task["uid"]) == (pid, ppid, uid)
        assert task["kernel_thread"] == (2 in (pid, ppid))
        assert BUSY_WORKER.sub(r"\1", name) == BUSY_WORKER.sub(r"\1", task["comm"])
    long_names = {name for name, *_ in before & after if len(name) > 15}
    assert any(BUSY_WORKER.match(name) for name in long_names & {
        task["comm"] for task in tasks.values()})
    assert {tid for tid, task in tasks.items() if not task["kernel_thread"]} == {
        tid for _, pid, tid, ppid, _ in before & after if 2 not in (pid, ppid)}
    assert set(threads.ready["tids"]) <= set(tasks)
    assert (tasks[sleeper]["state"], tasks[threads.pid]["state"]) == ("S", "T")


def test_lsmod_follows_loads_and_unloads(shared_guest):
    for command, loaded in ("modprobe brd", True), ("rmmod brd", False):
        shared_guest.out(command)
        seen = inspection.modules_seen(shared_guest)
        assert seen == inspection.modules_said(shared_guest)
        assert any(module[0] == "brd" for module in seen) == loaded


def test_dmesg_agrees_with_the_guest(shared_guest):
    shared_guest.out("echo '<12>from user space' >/dev/kmsg")
    said = inspection.log_said(shared_guest)
    assert "Linux version" in "".join(said[:3])
    assert inspection.log_seen(shared_guest)[:len(said)] == said


def assert_stack_agrees(guest, pid):
    """/proc leaves out the scheduler's own frames, which come first."""
    said = inspection.frames_in(guest.out(f"cat /proc/{pid}/stack"))
    [stack] = rig.of_type(inspect(guest, "--stacks"), "stack", tid=pid)
    seen = inspection.frames_of(stack)
    if said[0][0] == "__switch_to":
        assert seen[0] == said.pop(0)
    assert len(said) > 2 and seen[-len(said):] == said
    assert "schedule" in stack["stack"][:4]
    return stack["stack"]


def test_stacks_agree_with_proc(shared_guest):
    sleeper = inspection.start_sleeper(shared_guest)
    assert "hrtimer_nanosleep" in assert_stack_agrees(shared_guest, sleeper)
    pid = int(shared_guest.out("pidof kdevtmpfs"))
    assert "devtmpfsd" in assert_stack_agrees(shared_guest, pid)
    shared_guest.out(f"kill {sleeper}")


@pytest.mark.usually_on("arm64")
def test_listings_are_right_while_tasks_come_and_go(shared_guest):
    put_program(shared_guest, "crowd")
    crowd = inspection.start_crowd(shared_guest, 100, restless=True)
    sleepers = sorted(map(int, shared_guest.out("pidof sleeper").split()))
    wakers = {int(path.split("/")[4]) for path in shared_guest.out(
        f"grep -ls waker /proc/{crowd}/task/*/comm; true").split()}
    asleep = inspection.frames_in(shared_guest.out(f"cat /proc/{sleepers[0]}/stack"))[1:]
    with shared_guest.attach(socket=True) as vmm:
        client = vmm.client()
        with inspection.pauses_of(shared_guest) as pauses:
            lists = [client.call("guest.ps") for _ in range(4)]
            assert client.call("guest.lsmod") and client.call("guest.dmesg")
            assert client.call("functions.list", pattern="vfs_read")
        stacks = [client.call("guest.stacks") for _ in range(4)]
    shared_guest.out(f"kill {crowd}; wait {crowd}; true")

    assert not pauses and (len(sleepers), len(wakers)) == (100, 4)
    for listing in lists + stacks:
        tids = Counter(task["tid"] for task in listing if task.get("tid"))
        assert {1, crowd, *sleepers, *wakers} <= set(tids) and max(tids.values()) == 1
    for stack in (stack for listing in stacks for stack in listing):
        if stack.get("tid") in sleepers:
            assert inspection.frames_of(stack)[-len(asleep):] == asleep
        elif stack.get("tid") in wakers and stack["state"] == "S" and "vcpu" not in stack:
            assert stack["stack"][-1] == asleep[-1][0]
            assert not {"do_sys_poll", "do_nanosleep"} <= set(stack["stack"])


@pytest.mark.usually_on("x86_64")
def test_types_from_a_file_must_be_of_this_very_build(kernel, shared_guest, tmp_path):
    """The reason shows that all but iovec would be refused in a guest without BTF too."""
    def run_with(data):
        (tmp_path / "btf").write_bytes(data)
        return rig.run("--qmp", shared_guest.qmp, "--lsmod", "--btf", tmp_path / "btf")

    btf = images.Btf(shared_guest.fetch("cat /sys/kernel/btf/vmlinux"))
    right = run_with(btf.data)
    assert right.status == 0, right.stderr
    socket = "tcp_prot says that" if "CONFIG_INET" in kernel.config else "struct tcp_sock has"
    wrong = {socket: btf.with_struct_grown("tcp_sock", 8),
             "struct iovec has other members": btf.with_first_member_moved("iovec")}
    renamed = btf.with_function_renamed("vfs_read")
    # The BTF of Linux 5.10 has no variables, and lacks too many functions for one more to count.
    if kernel.suite != "bullseye":
        wrong[r"variables .*\bkstat .*as far apart"] = btf.with_per_cpu_variable_moved("kstat")
    # That of a clang build lacks a function by itself.
    if kernel.suite != "bullseye" and kernel.flavour != "clang":
        wrong["such as v?fs_read"] = renamed
    if "CONFIG_KALLSYMS_ALL" in kernel.config:
        wrong["guest lacks 1 of"] = renamed
        wrong["init_net has no room"] = btf.with_struct_grown("net", 4096)
        wrong["slab cache inode_cache"] = btf.with_struct_grown("inode", -8)
    for reason, data in wrong.items():
        vmm = run_with(data)
        assert (vmm.status, vmm.stdout) == (1, "") and re.search(reason, vmm.stderr), vmm.stderr


def test_dmesg_has_a_last_line_without_a_newline(shared_guest):
    shared_guest.out("printf 'not finished' >/dev/kmsg")
    assert "not finished" in [record["message"] for record in inspect(shared_guest, "--dmesg")]


def test_only_stacks_pause_the_guest(shared_guest):
    shared_guest.out("taskset 1 sh -c 'while :; do :; done' &")
    with inspection.pauses_of(shared_guest) as pauses:
        vmm = rig.run("--qmp", shared_guest.qmp, "--format", "jsonl", "--ps", "--lsmod", "--dmesg",
                      "--list", "vfs_read")
    shared_guest.out("kill $!")
    assert (vmm.status, pauses) == (0, []), vmm.stderr
    assert {"task", "log", "function"} <= {line["type"] for line in rig.parse_jsonl(vmm.stdout)}

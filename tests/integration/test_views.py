"""--ps, --stacks, --top and --triage on a running guest, against its own /proc."""

import contextlib
import os
import re
import subprocess
import time

import pytest

import rig
from rig import inspection, schema
from rig.inspection import files_said, frames_of_top, lines_of, text_of, uptime_said
from rig.programs import put_program

pytestmark = rig.on_kernels("arm64-bookworm", "x86_64-trixie-backports",
                            long=[*rig.ALL, "x86_64-bullseye", "arm64-trixie+16k",
                                  "x86_64-trixie+rt"])

SECOND = 10**9
USER_TICK = SECOND // 100
MEMINFO = {"total": "MemTotal", "free": "MemFree", "available": "MemAvailable",
           "buffers": "Buffers", "cached": "Cached", "shmem": "Shmem", "dirty": "Dirty",
           "anonymous": "AnonPages", "slab_reclaimable": "SReclaimable",
           "slab_unreclaimable": "SUnreclaim", "page_tables": "PageTables",
           "kernel_stacks": "KernelStack", "swap_total": "SwapTotal", "swap_free": "SwapFree"}
KINDS = ["user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"]


@pytest.fixture(scope="module")
def guest(shared_guest):
    """With swap, the residents in a cgroup, and four tasks blocked on a frozen file system."""
    put_program(shared_guest, "residents")
    shared_guest.out(
        "modprobe brd && modprobe ext4 && mkswap /dev/ram1 && swapon /dev/ram1 && hostname lab && "
        "mkdir /cg && mount -t cgroup2 none /cg && mkdir -p /cg/system.slice/web.service && "
        "mke2fs -q /dev/ram0 && mount -t ext4 /dev/ram0 /mnt && fsfreeze --freeze /mnt && "
        "echo 0 >/proc/sys/kernel/hung_task_timeout_secs; "
        "read -r before _ </proc/uptime; for i in 1 2 3; do touch /mnt/$i & done; mkdir /mnt/d & "
        "until [ $(cat /proc/[0-9]*/stack 2>/dev/null | grep -c ' mnt_want_write') = 4 ]; "
        "do sleep 0.1; done; read -r after _ </proc/uptime; "
        "sh -c 'echo $$ >/cg/system.slice/web.service/cgroup.procs; exec residents \"\" last' "
        ">/tmp/ready & until [ -s /tmp/ready ]; do sleep 0.1; done; "
        "/bin/sh -c 'sleep 10000; :' $(seq 2000) & sleep 0.2")
    return shared_guest


@contextlib.contextmanager
def running(guest, command):
    pid = int(guest.out(f"{command} >/dev/null & sleep 0.3; echo $!"))
    yield pid
    guest.out(f"kill {pid}; wait {pid}; true")


def assert_fits(text):
    assert max(map(len, text.splitlines())) <= 100 and "\033" not in text


def fields_in(text):
    return {name: value.split() for name, _, value in
            (line.partition(":") for line in text.decode().splitlines())}


def threads_said(guest):
    files = files_said(guest, "$(for name in status schedstat cgroup; do "
                              "echo /proc/[0-9]*/task/*/$name; done)")
    threads = {}
    for folder in (path.removesuffix("status") for path in files if path.endswith("status")):
        status = fields_in(files[folder + "status"])
        if status and files.get(folder + "schedstat") and files.get(folder + "cgroup"):
            threads[int(status["Pid"][0])] = {
                "pid": int(status["Tgid"][0]), "state": status["State"][0],
                "uid": int(status["Uid"][1]), "threads": int(status["Threads"][0]),
                "ns_pid": int(status["NStgid"][-1]), "ns_tid": int(status["NSpid"][-1]),
                "rss": int(status.get("VmRSS", [0])[0]) * 1024,
                "swap": int(status.get("VmSwap", [0])[0]) * 1024,
                "cpu_ns": int(files[folder + "schedstat"].split()[0]),
                "cgroup": files[folder + "cgroup"].decode().strip().removeprefix("0::")}
    return threads


def test_ps_equals_proc(guest):
    before = threads_said(guest)
    tasks = {task["tid"]: task for task in lines_of(guest, "--ps")}
    after = threads_said(guest)
    named = {task["comm"]: task for task in tasks.values()}
    still = {tid: said for tid, said in before.items() if after.get(tid) == said}
    assert {tid: {key: tasks[tid][key] for key in said} for tid, said in still.items()} == still
    assert {named[name]["tid"] for name in (
        "hoarder", "threaded", "survivor", "headless", "heir", "zombie", "titled", "other-user",
        "contained", "contained-too", "swapped", "init")} < set(still)
    assert named["hoarder"]["rss"] > 20 << 20 and named["other-user"]["uid"] == 1234
    assert (named["contained-too"]["ns_pid"], named["contained-too"]["ns_tid"]) == (1, 2)
    assert named["heir"]["cgroup"] == "/system.slice/web.service"
    assert (named["zombie"]["state"], named["headless"]["state"]) == ("Z", "Z")

    threaded = named["threaded"]
    user, system = map(int, guest.out(f"cut -d ' ' -f 14,15 /proc/{threaded['pid']}/stat").split())
    assert 0 <= threaded["process_cpu_ns"] - (user + system) * USER_TICK <= 2 * USER_TICK
    assert threaded["process_cpu_ns"] - threaded["cpu_ns"] >= 0.3 * SECOND
    assert "process_cpu_ns" not in named["survivor"]

    # The guest's own read brings the swapped page back.
    assert named["swapped"]["cmdline"] is None and named["swapped"]["swap"] > 0
    said = {int(path.split("/")[4]): data.rstrip(b"\0").replace(b"\0", b" ").decode()
            for path, data in files_said(guest, "/proc/[0-9]*/task/*/cmdline").items()}
    tasks = {task["tid"]: task for task in inspection.inspect(guest, "--ps")}
    assert {tid: (tasks[tid]["cmdline"], "cmdline_truncated" in tasks[tid]) for tid in still} == {
        tid: (said[tid][:4096].rstrip(), len(said[tid]) > 4096) for tid in still}
    assert {"gone to swap", "residents  last", "residents: a title\tthat is \033[31mlonger",
            ""} < {said[tid] for tid in still}
    assert any(len(said[tid]) > 4096 for tid in still)


def test_ps_as_text(guest):
    text = text_of(guest, "--ps")
    assert_fits(text)
    assert text.split("\n")[0].split() == (
        "PID TID NSPID PPID UID CPU S RSS TIME CGROUP COMMAND".split())
    assert re.search(r" 1 .* S .* web.service \{contained-too\} residents  last$", text, re.M)
    assert re.search(r" - .* S +2\d\.\dM .* web.service \{hoarder\} residents", text)
    assert re.search(r" Z +0 .* \[zombie\]$", text, re.M)
    assert len(text_of(guest, "--ps", "--state", "zombie").splitlines()) == 3


def on_frozen_file_system(lines):
    """A kernel thread may be in state D too, for a moment."""
    return [stack for stack in rig.of_type(lines, "stack") if "mnt_want_write" in stack["stack"]]


def test_blocked_tasks_are_grouped_and_timed(guest):
    """The guest sets its clock only while it is awake."""
    began = [float(word) for word in guest.out("echo $before $after").split()]
    with running(guest, "sh -c 'while :; do usleep 10000; done'"):
        first = uptime_said(guest)
        with inspection.pauses_of(guest) as pauses:
            stacks = lines_of(guest, "--stacks", "--state", "d")
        last = uptime_said(guest)
    assert not pauses and {stack["state"] for stack in stacks} == {"D"}
    stacks = on_frozen_file_system(stacks)
    assert [(stack["comm"], stack["state"], stack["group"]) for stack in stacks] == [
        *[("touch", "D", 1)] * 3, ("mkdir", "D", stacks[3]["group"])] and stacks[3]["group"] > 1
    for stack in stacks:
        assert first - began[1] - 0.02 <= stack["blocked_ns"] / SECOND <= last - began[0] + 0.02
    said = inspection.frames_in(guest.out(f"cat /proc/{stacks[0]['tid']}/stack"))[1:]
    assert inspection.frames_of(stacks[0])[-len(said):] == said

    text = text_of(guest, "--stacks", "--state", "D, r")
    assert_fits(text)
    tids = ", ".join(str(stack["tid"]) for stack in stacks[:3])
    assert re.search(rf"^3 tasks in state D, blocked for \d.*s\n  touch {tids}\n", text, re.M)
    assert text.count(" mnt_want_write+") == 2 and "vCPU 1" in text and "kthreadd" not in text


def meminfo_said(guest):
    said = fields_in(guest.out("cat /proc/meminfo").encode())
    return {key: int(said[name][0]) * 1024 for key, name in MEMINFO.items()}


def test_triage_equals_proc(guest):
    # The kernel first works out the load five seconds after its boot.
    guest.out("while grep -q ^0.00 /proc/loadavg; do sleep 0.2; done\n"
              "echo 512 >/proc/sys/kernel/tainted; sysctl -q vm.stat_refresh=1")
    first, before, loads = uptime_said(guest), meminfo_said(guest), [guest.out("cat /proc/loadavg")]
    with inspection.pauses_of(guest) as pauses:
        lines = lines_of(guest, "--triage")
    loads.append(guest.out("cat /proc/loadavg"))
    after, last = meminfo_said(guest), uptime_said(guest)
    [system], [memory] = rig.of_type(lines, "system"), rig.of_type(lines, "memory")

    assert not pauses and not rig.of_type(lines, "notice")
    assert (system["state"], system["hostname"], system["kernel"], system["cpus"]) == (
        "running", "lab", guest.kernel.release, 2)
    assert first - 0.01 <= system["uptime_ns"] / SECOND <= last + 0.01
    assert system["taint"] == int(guest.out("cat /proc/sys/kernel/tainted"))
    assert "W" in system["taint_flags"]
    for ours, *theirs in zip(system["load"], *(map(float, load.split()[:3]) for load in loads)):
        assert min(theirs) - 0.011 <= ours <= max(theirs) + 0.011
    assert system["load"][0] > 0 and system["blocked"] >= 4 and system["zombies"] == 1
    assert abs(system["threads"] - int(loads[1].split()[3].split("/")[1])) <= 3
    # Each CPU holds back some pages of each count, and the guest's own reader needs a few.
    for key in MEMINFO:
        slack = 0 if key.endswith("total") or key == "buffers" else 1 << 20
        low, high = sorted((before[key], after[key]))
        assert low - slack <= memory[key] <= high + slack, key
    reserved = [said["free"] - said["available"] for said in (before, after, memory)]
    assert min(reserved[:2]) - (256 << 10) <= reserved[2] <= max(reserved[:2]) + (256 << 10)
    assert {"hoarder", "headless"} <= {task["comm"] for task in rig.of_type(lines, "task")
                                       if task["rss"] > 20 << 20}
    assert len(on_frozen_file_system(lines)) == 4


def test_triage_shows_a_busy_cpu_in_the_kernel(guest):
    def page():
        text = text_of(guest, "--triage")
        assert_fits(text)
        found = re.search(rf"^CPU 1: dd \(tid {pid}\).*system.*\n.*read_zero < ", text, re.M)
        return found and text

    with running(guest, "taskset 2 dd if=/dev/zero of=/dev/null bs=8M") as pid:
        with inspection.pauses_of(guest) as pauses:
            text = rig.wait_until(page, "a look at dd in the kernel")
    assert not pauses and len(text.splitlines()) <= 60
    assert re.search(rf"^Who uses the CPU\n.*\n +{pid} ", text, re.M)
    assert re.search(r"^3 tasks in state D.*\n  touch .*\n    percpu_rwsem_wait < ", text, re.M)


def times_said(guest, pid):
    """The uptime, each CPU's ticks by kind, and the process's."""
    uptime, stat, *cpus = guest.out(f"cat /proc/uptime /proc/{pid}/stat /proc/stat").splitlines()
    return (float(uptime.split()[0]), sum(map(int, stat.split()[13:15])),
            [dict(zip(KINDS, map(int, line.split()[1:]))) for line in cpus[1:3]])


@pytest.mark.usually_on("x86_64")
def test_top_equals_proc(guest):
    """A process of many threads has one CPU, and the other sleeps without a tick."""
    with running(guest, "taskset 2 residents work") as pid:
        with inspection.pauses_of(guest) as pauses, rig.Process(
                rig.VMM, "--qmp", guest.qmp, "--top", "--json", "--interval", "500ms") as vmm:
            vmm.out.expect('"system"')
            first = times_said(guest, pid)
            time.sleep(2)
            last = times_said(guest, pid)
            assert vmm.stop() == 0
    lines = rig.parse_jsonl(vmm.stdout)
    assert not pauses and lines[-1] == {"type": "end", "reason": "signal", "status": 0}
    schema.check_lines(frames_of_top(lines)[1][:8])
    frames = [frame for frame in frames_of_top(lines)
              if first[0] + 0.5 <= frame[0]["uptime_ns"] / SECOND <= last[0]]
    assert len(frames) >= 2

    def mean(value):
        return (sum(value(frame) * frame[0]["interval_ns"] for frame in frames) /
                sum(frame[0]["interval_ns"] for frame in frames))

    assert {rig.of_type(frame, "task")[0]["pid"] for frame in frames} == {pid}
    assert mean(lambda frame: rig.of_type(frame, "task")[0]["cpu_percent"]) == pytest.approx(
        (last[1] - first[1]) / (last[0] - first[0]), abs=10)
    for cpu, (old, new) in enumerate(zip(first[2], last[2])):
        total = sum(new.values()) - sum(old.values())
        for kind in KINDS:
            assert mean(lambda frame: rig.of_type(frame, "cpu")[cpu]["cpu_time"][kind]) == (
                pytest.approx(100 * (new[kind] - old[kind]) / total, abs=15)), (cpu, kind)


def test_the_socket_and_a_second_vmm_give_the_same_beside_a_tracer(guest):
    def vmmctl(*words):
        done = rig.run("--socket", vmm.socket, *words, program=rig.VMMCTL)
        assert done.status == 0, done.stderr
        assert_fits(done.stdout)
        return done.stdout

    def largest(lines):
        return [(task["pid"], task["rss"], task["cmdline"]) for task in rig.of_type(lines, "task")]

    with guest.attach("--trace", "ksys_readahead", socket=True) as vmm:
        client = vmm.client()
        lines = lines_of(guest, "--top", "--sort", "memory", "--rows", 2, "--interval", "100ms",
                         "--duration", "100ms")
        frame = client.call("guest.top", interval=0.1, sort="memory", rows=2)
        assert largest(frame) == largest(lines) and len(largest(frame)) == 2
        assert client.call("guest.top", interval=0, rows=1)[0] == frame[0]
        assert len(on_frozen_file_system(client.call("guest.triage", interval=0.01))) == 4
        assert len(on_frozen_file_system(client.call("guest.stacks", state="D"))) == 4
        schema.check_traffic(client)
        assert "3 tasks in state D" in vmmctl("triage", "--interval", "10ms")
        assert vmmctl("ps", "--state", "d").count("{touch}") == 3
        assert re.fullmatch(r"3 tasks.*\n(  .*\n)+\n-- and \d more stacks\n",
                            vmmctl("stacks", "--state", "D", "--rows", 1))
        assert vmmctl("top", "--interval", "100ms", "--duration", "100ms").count("Guest ") == 1
        assert vmm.stop() == 0


@pytest.fixture
def recipe(guest, tmp_path):
    def run(heading):
        page = (rig.CHECKOUT / "docs/inspect.md").read_text()
        command = re.search(rf"^## {heading}.*?^```sh\n(.*?)^```", page, re.M | re.S)[1]
        with rig.Process("sh", "-c", command, cwd=tmp_path, stdin=subprocess.DEVNULL,
                         env={"PATH": f"{rig.BUILD}:{os.environ['PATH']}"}) as shell:
            assert shell.wait() == 0
        assert_fits(shell.stdout)
        return shell.stdout

    (tmp_path / "qmp.sock").symlink_to(guest.qmp)
    return run


def test_who_holds_the_memory(guest, recipe):
    guest.out("fallocate -l 40M /dev/hoard; sysctl -q vm.stat_refresh=1")
    shared = meminfo_said(guest)["shmem"] / 2**20
    text = recipe("Who holds the memory")
    guest.out("rm /dev/hoard")
    rows = text.split("\n\n")[1].splitlines()[1:]
    assert len(rows) == 5
    assert {re.search(r"\{(\w+)\}", row)[1] for row in rows[:2]} == {"hoarder", "headless"}
    assert float(re.search(r"([\d.]+)M shmem", text)[1]) == pytest.approx(shared, abs=1)
    assert shared >= 40


def test_why_tasks_are_blocked(recipe):
    text = recipe("Why are tasks blocked")
    assert re.match(r"3 tasks in state D, blocked for .*\n  touch \d+, \d+, \d+\n", text)
    assert re.search(r"^mkdir \(pid \d+, .*state D\), blocked for \d", text, re.M)
    assert re.search(r"percpu_rwsem_wait\+.*\n.*\n    mnt_want_write\+", text)

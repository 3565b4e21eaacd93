"""--top on a terminal, and --top and --triage on guests that are stopped, dead or restarting."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

import rig
from rig import inspection, schema
from rig.inspection import frames_of_top, lines_of, text_of
from rig.libvirt import LibvirtGuest
from rig.memory import guest_with_open_memory
from rig.screen import Terminal
from rig.tracing import addresses_of


def heading_of(lines):
    return next((at for at, line in enumerate(lines) if line.endswith("COMMAND")), None)


def first_row(lines):
    return lines[heading_of(lines) + 1] if heading_of(lines) else ""


def fills(lines):
    """With whole rows, down to the line of keys."""
    return (lines[0].startswith("Guest   running") and lines[-1].startswith("Sort by") and
            all(re.match(r" *\d+ ", line) for line in lines[heading_of(lines) + 1:-1]))


@pytest.mark.parametrize("program", ["vmm", "vmmctl"])
def test_the_screen_follows_keys_and_sizes(shared_guest, program):
    spinner, hoarder = shared_guest.out(
        "sh -c 'while :; do :; done' $(seq 100) & echo $!; "
        "dd if=/dev/zero bs=8M count=1 | sleep 1000 & "
        "until pidof dd; do :; done").split()
    with shared_guest.attach(socket=True) as vmm:
        command = ([rig.VMM, "--qmp", shared_guest.qmp, "--top"] if program == "vmm" else
                   [rig.VMMCTL, "--socket", vmm.socket, "top"])
        with inspection.pauses_of(shared_guest) as pauses, Terminal(*command) as terminal:
            lines = terminal.wait_for(lambda lines: first_row(lines).split()[:1] == [spinner],
                                      "the busiest process")
            assert fills(lines) and len(first_row(lines)) == 100
            terminal.type("m")
            terminal.wait_for(lambda lines: first_row(lines).split()[:1] == [hoarder],
                              "the largest process")
            terminal.type("c")
            for columns, height in (140, 40), (60, 10):
                terminal.resize(columns, height)
                terminal.wait_for(lambda lines: fills(lines) and len(first_row(lines)) == columns
                                  and first_row(lines).endswith("+"), "the new size")
            terminal.resize(3, 1)
            terminal.lines()
            terminal.resize(80, 24)
            terminal.wait_for(fills, "the usual size")
            terminal.type("q")
            assert terminal.wait() == 0
        assert not pauses and vmm.stop() == 0
    shared_guest.out(f"kill {spinner} $!; wait {spinner}; true")


@pytest.mark.parametrize("end, status", [("\x03", 0), (signal.SIGTERM, 0), (signal.SIGKILL, 137)])
def test_the_terminal_comes_back_however_top_ends(shared_guest, end, status):
    with Terminal(rig.VMM, "--qmp", shared_guest.qmp, "--top") as terminal:
        terminal.wait_for(fills, "a frame")
        terminal.type(end) if isinstance(end, str) else os.kill(terminal.child(), end)
        assert terminal.wait() == status


def test_a_screen_that_ends_by_itself_leaves_its_frame(shared_guest):
    with Terminal(rig.VMM, "--qmp", shared_guest.qmp, "--top", "--rows", 2, "--duration",
                  "400ms") as terminal:
        assert terminal.wait() == 0
    assert re.search(rb"\[\?1049l.*Guest.*COMMAND.*\n.*\n.*\n$", terminal.data, re.DOTALL)


def test_an_idle_guest_is_idle_and_each_interval_has_its_frame(shared_guest):
    """Its CPUs sleep through most of these intervals, and count nothing meanwhile."""
    lines = lines_of(shared_guest, "--top", "--interval", "150ms", "--duration", "1.2s",
                     "--rows", 1)
    frames = frames_of_top(lines)
    assert 2 <= len(frames) <= 8 and lines[-1]["reason"] == "duration"
    idle = sorted(frame[0]["cpu_time"]["idle"] for frame in frames)
    assert idle[len(idle) // 2] > 90
    assert all(len(rig.of_type(frame, "task")) == 1 for frame in frames)


def test_a_paused_guest_stays_so_and_shows_no_change(shared_guest):
    """The shell may not have gone back to sleep at the stop, so it keeps off the CPU of dd."""
    pid = int(shared_guest.out("taskset -p 1 $$ >/dev/null; "
                               "taskset 2 dd if=/dev/zero of=/dev/null bs=8M & "
                               "until pidof dd >/dev/null; do :; done; sleep 0.5; echo $!"))
    shared_guest.monitor.call("stop")
    frames = frames_of_top(lines_of(shared_guest, "--top", "--interval", "50ms", "--duration",
                                    "100ms"))
    page = lines_of(shared_guest, "--triage")
    assert shared_guest.monitor.state() == "paused"
    shared_guest.monitor.call("cont")
    shared_guest.out(f"kill {pid}; wait {pid}; taskset -p 3 $$")
    for lines in *frames, page:
        assert lines[0]["state"] == "paused" and "cpu_time" not in lines[0]
        assert lines[0]["uptime_ns"] == page[0]["uptime_ns"]
    assert {task["cpu_percent"] for task in rig.of_type(frames[0], "task")} == {None}
    assert rig.of_type(page, "finding", kind="paused") and rig.of_type(page, "cpu", pid=pid)


def test_top_leaves_the_monitor_to_a_tracer_and_still_sees_a_pause(shared_guest):
    def holder_keeps_the_monitor():
        """Whoever waits for it stands in the socket's backlog."""
        for _ in range(10):
            time.sleep(0.03)
            sockets = Path("/proc/net/unix").read_text()
            if re.search(rf" 02 +\d+ {shared_guest.qmp}$", sockets, re.M):
                return False
        return True

    def state():
        return rig.of_type(top.events(), "system")[-1]["state"]

    pid = int(shared_guest.out("while :; do usleep 20000; done & echo $!"))
    with shared_guest.attach(socket=True) as holder:
        top = shared_guest.attach("--top", "--interval", "200ms", "--rows", 1)
        rig.wait_until(lambda: top.output.exists() and top.events(), "a frame")
        rig.wait_until(holder_keeps_the_monitor, "--top to leave the monitor alone")
        for method, expected in ("vm.pause", "paused"), ("vm.resume", "running"):
            holder.client().call(method)
            rig.wait_until(lambda: state() == expected, expected)
        assert (top.stop(), top.stderr, holder.stop()) == (0, "", 0)
    shared_guest.out(f"kill {pid}")


def test_an_oom_kill_and_a_panic_are_found(shared_guest):
    """It ends the guest, so it comes last. User space cannot forge a report."""
    shared_guest.out("mkdir /cg; mount -t cgroup2 none /cg; mkdir /cg/small; "
                     "echo +memory >/cg/cgroup.subtree_control; echo 4M >/cg/small/memory.max; "
                     "echo '<2>BUG: forged' >/dev/kmsg; "
                     "! sh -c 'echo $$ >/cg/small/cgroup.procs; exec dd if=/dev/zero bs=16M'")
    said = shared_guest.out("dmesg | grep 'Killed process'").partition("] ")[2]
    lines = lines_of(shared_guest, "--triage")
    assert [(line["report"], line["message"]) for line in rig.of_type(lines, "log")] == [
        ("oom", said)]
    assert rig.of_type(lines, "finding", kind="oom") and lines[0]["state"] == "running"

    start = inspection.panic(shared_guest, 1)
    shared_guest.process.out.expect("end Kernel panic", start)
    text = text_of(shared_guest, "--triage")
    assert text.startswith("Guest   panicked") and max(map(len, text.splitlines())) <= 100
    assert "\nFound   Kernel panic - not syncing: sysrq triggered crash\n" in text
    assert re.search(r"^CPU 1: sh .*\n.*\s+< panic\s+< sysrq_handle_crash", text, re.M)
    assert lines_of(shared_guest, "--top", "--duration", "100ms")[0]["state"] == "panicked"


def frames_after_restart(vmm, count=1):
    def look():
        lines = vmm.events() if vmm.output.exists() else []
        assert vmm.status is None, vmm.report()
        restarts = [at for at, line in enumerate(lines) if line.get("kind") == "restarting"]
        return len(restarts) == count and frames_of_top(lines[restarts[-1] if count else 0:])[1:]

    return rig.wait_until(look, f"frames after {count} restarts")


@pytest.mark.long
@rig.on_kernels(*rig.ONE_PER_CPU, "arm64-bookworm")
def test_top_follows_a_reboot_and_a_kexec_without_a_pause(kernel):
    with rig.PlainGuest(kernel, cpus=1) as guest:
        guest.out("hostname first")
        with inspection.pauses_of(guest) as pauses:
            vmm = guest.attach("--top", "--interval", "200ms", "--rows", 1)
            assert frames_after_restart(vmm, 0)[0][0]["hostname"] == "first"
            guest.wait_for_shell(guest.send("reboot -f"))
            assert frames_after_restart(vmm)[0][0]["hostname"] == "(none)"
            if kernel.arch == "x86_64":
                guest.put("/tmp/vmlinuz", kernel.vmlinuz.read_bytes())
                guest.put("/tmp/initrd", kernel.initrd.read_bytes())
                guest.wait_for_shell(guest.send(
                    "workload kexec now /tmp/vmlinuz /tmp/initrd \"$(cat /proc/cmdline)\""))
                frames_after_restart(vmm, 2)
        assert not pauses
        guest.out("hostname last")
        rig.wait_until(lambda: rig.of_type(vmm.events(), "system", hostname="last"), "the name")
        guest.power_off()
        assert vmm.wait() == 0 and vmm.events()[-1]["reason"] == "poweroff"


@pytest.mark.long
@rig.on_kernels(*rig.ONE_PER_CPU)
def test_top_follows_a_reset_of_which_only_a_tracer_hears(kernel):
    with rig.PlainGuest(kernel, cpus=1) as guest, guest.attach(socket=True):
        guest.out("hostname first; while :; do usleep 20000; done &")
        vmm = guest.attach("--top", "--interval", "500ms", "--rows", 1)
        frames_after_restart(vmm, 0)
        start = len(guest.process.out.data)
        guest.monitor.call("system_reset")
        guest.wait_for_shell(start)
        assert frames_after_restart(vmm)[-1][0]["hostname"] == "(none)"


@pytest.mark.long
@rig.on_kernels(*rig.ONE_PER_CPU)
def test_a_launched_guest_runs_under_top_until_it_panics(kernel):
    with rig.LaunchedGuest(kernel, "--top", "--interval", "200ms", "--rows", 1,
                           run="hostname lab; sleep 3; echo c >/proc/sysrq-trigger") as guest:
        assert guest.vmm.wait() == 3
        lines = guest.vmm.events()
    schema.check_lines(lines[-12:])
    assert rig.of_type(lines, "system", hostname="lab", state="running")
    assert lines[-1]["reason"] == "panic" and "sysrq_handle_crash" in guest.vmm.stderr


@pytest.mark.long
@rig.on_kernels(*rig.ONE_PER_CPU)
def test_a_launched_guest_is_read_at_its_gate_and_through_its_socket(kernel):
    with rig.LaunchedGuest(kernel, "--paused", socket=True) as guest:
        client = guest.vmm.client()
        assert client.call("guest.triage")[0]["processes"] == len(client.call("guest.ps"))
        client.call("vm.resume")
        pid = int(guest.out("sh -c 'while :; do :; done' & sleep 1; echo $!"))
        for method in "guest.top", "guest.triage":
            lines = client.call(method, interval=0.5, rows=3)
            assert rig.of_type(lines, "task")[0]["pid"] == pid and not rig.of_type(lines, "notice")
        schema.check_traffic(client)
        guest.finish()


@pytest.mark.long
@rig.on_kernels("arm64-trixie", "x86_64-trixie-backports", "arm64-bookworm")
def test_a_cpu_without_a_tick_is_busy_and_not_stalled(kernel):
    with rig.PlainGuest(kernel, append="nohz_full=1") as guest:
        assert guest.out("cat /sys/devices/system/cpu/nohz_full").strip() == "1"
        guest.out("taskset 2 sh -c 'while :; do :; done' & sleep 2")
        frames = frames_of_top(lines_of(guest, "--top", "--interval", "500ms", "--duration", "4s"))
        shares = sorted(rig.of_type(frame, "cpu", cpu=1)[0]["cpu_time"]["user"] for frame in frames)
        assert shares[len(shares) // 2] > 90
        used = sorted(rig.of_type(frame, "task")[0]["cpu_percent"] for frame in frames)
        assert used[1] > 70, used


@pytest.mark.long
@rig.on_kernels("x86_64-trixie-backports", "arm64-trixie-backports", "riscv64-trixie-backports")
def test_the_holder_of_a_lock_is_named(kernel):
    """Two writers share a file's position, and the first waits for its frozen file system."""
    with rig.RestoredGuest(kernel) as guest:
        holder, waiter = map(int, guest.out(
            "modprobe brd && modprobe ext4 && mke2fs -q /dev/ram0 >/dev/null && "
            "mount -t ext4 /dev/ram0 /mnt && exec 3>/mnt/file && fsfreeze --freeze /mnt; "
            "for wait in percpu_rwsem_wait pos; do uname >&3 & "
            "until grep -q $wait /proc/$!/stack; do :; done; echo $!; done").split())
        stacks = lines_of(guest, "--stacks", "--state", "D")
        assert [(stack["tid"], stack.get("lock_holder")) for stack in stacks
                if stack["comm"] == "uname"] == [(holder, None), (waiter, holder)]
        assert f", by a lock of uname {holder}\n" in text_of(guest, "--triage")


@pytest.mark.long
@rig.on_kernels("arm64-trixie")
def test_a_stuck_cpu_is_found_and_broken_parts_spoil_no_others(kernel, tmp_path):
    with guest_with_open_memory(kernel, tmp_path) as guest:
        lock, first_task, log = addresses_of(guest, ("pidmap_lock", "init_task", "prb"))
        shell = int(guest.out("echo $$"))
        guest.memory.write(lock, b"\1")
        guest.send("/bin/true")
        found = rig.wait_until(lambda: rig.of_type(
            lines_of(guest, "--triage"), "cpu", tid=shell, state="R"), "the shell to spin")
        text = text_of(guest, "--triage")
        assert f"no tick on CPU {found[0]['cpu']}:" in text
        assert re.search(r"^CPU \d: sh .*100.0% stalled\n.*alloc_pid < copy_process", text, re.M)

        guest.monitor.call("stop")
        init, *_, last = (int(task["address"], 16) for task in lines_of(guest, "--ps"))
        link = next(at for at in range(0, 4096, 8)
                    if guest.memory.word(first_task + at) == init + at)
        guest.memory.write(last + link, bytes(8))
        guest.memory.write(log, bytes(8))
        lines = lines_of(guest, "--triage")
    assert len(rig.of_type(lines, "notice", kind="unreadable")) == 3
    assert "threads" not in lines[0] and lines[0]["uptime_ns"] and rig.of_type(lines, "memory")
    assert "alloc_pid" in rig.of_type(lines, "cpu", tid=shell)[0]["stack"]


@pytest.mark.long
def test_a_real_system_agrees_with_its_ps_and_free():
    with rig.debian_guest() as guest:
        guest.out("systemctl is-system-running --wait; udevadm settle; "
                  "sysctl -q vm.stat_refresh=1")
        listing = "ps -e -ww -o pid=,euid=,rss=,cgroup:200=,args="
        before = set(guest.out(listing).splitlines())
        lines = lines_of(guest, "--top", "--duration", "100ms")
        said = [row.split(None, 4) for row in before & set(guest.out(listing).splitlines())]
        total, used, *_, available = map(int, guest.out("free -b | grep Mem:").split()[1:])
        page = text_of(guest, "--triage")
    seen = {task["pid"]: task for task in rig.of_type(lines, "task")}
    services = [row for row in said if row[3].endswith(".service")]
    assert len(services) >= 3
    for pid, uid, rss, cgroup, arguments in services:
        task = seen[int(pid)]
        assert (task["uid"], task["rss"], "0::" + task["cgroup"], task["cmdline"]) == (
            int(uid), int(rss) * 1024, cgroup, arguments)
    [memory] = rig.of_type(lines, "memory")
    assert memory["total"] == total and memory["available"] == pytest.approx(available, rel=0.01)
    assert float(re.search(r"Memory +([\d.]+)M of", page)[1]) == pytest.approx(used / 2**20, abs=8)
    assert "systemd-journald" in page and max(map(len, page.splitlines())) <= 100


@pytest.mark.long
def test_the_screen_waits_for_a_domain_that_has_stopped(kernel):
    with LibvirtGuest(kernel) as guest:
        flags = ["--domain", guest.name, "--connect", guest.daemon.uri]
        page = rig.run(*flags, "--triage")
        assert page.status == 0 and "unreadable" not in page.stdout, page.stderr
        with Terminal(rig.VMM, *flags, "--top", "--wait") as terminal:
            terminal.wait_for(fills, "a frame")
            guest.virsh("destroy")
            terminal.wait_for(lambda lines: lines[0].startswith("Waiting"), "the guest to go")
            terminal.type("q")
            assert terminal.wait() == 0


@pytest.mark.long
def test_a_launched_guests_console_stays_off_the_screen(kernel):
    with Terminal(rig.VMM, "--kernel", kernel.vmlinuz, "--initrd", kernel.initrd, "--append",
                  kernel.command_line("", False), "--top") as terminal:
        terminal.wait_for(lambda lines: any(row.endswith(" sh") for row in lines) and fills(lines),
                          "the guest's shell")
        terminal.type("q")
        assert terminal.wait() == 0
    assert b"test guest ready" not in terminal.data


@pytest.mark.long
@rig.on_kernels("x86_64-trixie")
def test_our_own_machine_shows_a_busy_cpu(kernel):
    with rig.KvmGuest(kernel, socket=True) as guest:
        pid = int(guest.out("dd if=/dev/zero of=/dev/null bs=1M & sleep 1; echo $!"))
        lines = rig.wait_until(lambda: rig.of_type(guest.vmmctl("triage"), "cpu", pid=pid), "dd")
        assert "stack" in lines[0]
        lines = guest.vmmctl("top", "--duration", "1s", "--rows", "1")
    assert rig.of_type(lines, "task", pid=pid) and not rig.of_type(lines, "notice")

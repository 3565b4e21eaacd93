"""The rig and the workload are the other tests' oracle, so they are checked without vmm."""

import hashlib
import random
import socket

import pytest

import rig

TRACING = "/sys/kernel/tracing"
REACHES = {"readahead": "ksys_readahead", "read": "ksys_read", "write": "ksys_write"}

kernels = rig.on_kernels("arm64-trixie", long=rig.ALL)


@kernels
def test_shell_gives_output_and_status(shared_guest):
    assert shared_guest.sh("uname -r") == (shared_guest.kernel.release, 0)
    assert shared_guest.sh("printf 'a\\nb'; (exit 3)") == ("a\nb", 3)
    assert shared_guest.sh("if").status == 2
    assert shared_guest.out("echo " + "\"it's\" " * 1000) == " ".join(["it's"] * 1000)


@kernels
def test_long_commands_arrive_whole_while_children_die(shared_guest):
    shared_guest.out("for i in $(seq 10 89); do sleep 1.$i & done")
    while shared_guest.out(f": {'x' * 3000}; pidof sleep || true"):
        assert shared_guest.out("echo " + "y" * 3000) == "y" * 3000


@kernels
def test_megabytes_go_in_and_out(shared_guest):
    data = random.Random(1).randbytes(2_000_001)
    shared_guest.put("/tmp/data", data)
    assert shared_guest.out("md5sum </tmp/data").split()[0] == hashlib.md5(data).hexdigest()
    assert shared_guest.fetch("cat /tmp/data; rm /tmp/data") == data


@kernels
def test_the_monitor_sees_the_guest_patch_its_text(shared_guest):
    address = int(shared_guest.out("grep -m1 ' ksys_readahead$' /proc/kallsyms").split()[0], 16)
    before = shared_guest.monitor.read(address, 16)
    shared_guest.out(f"cd {TRACING}; echo ksys_readahead >set_ftrace_filter; "
                     "echo function >current_tracer")
    patched = shared_guest.monitor.read(address, 16)
    shared_guest.out("echo nop >current_tracer")
    assert patched != before == shared_guest.monitor.read(address, 16)


@kernels
def test_the_guests_ftrace_counts_the_workloads_calls(shared_guest):
    shared_guest.out(f"cd {TRACING}; echo {' '.join(REACHES.values())} >set_ftrace_filter; "
                     "echo function >current_tracer")
    counts = {}
    for call, function in REACHES.items():
        shared_guest.out("echo >trace; echo 1 >tracing_on")
        workers = shared_guest.workload(f"calls --call {call} --count 50 --comm known")
        assert [(w["cpu"], w["outcomes"]) for w in workers] == [(0, {"EBADF": 50}),
                                                                (1, {"EBADF": 50})]
        shared_guest.out("echo 0 >tracing_on")
        # ftrace now and then fails to note a task's name, but never its number.
        tids = "|".join(str(w["tid"]) for w in workers)
        counts[call] = int(shared_guest.sh(f"grep -cE -e '-({tids}) .* {function} ' trace").output)
    shared_guest.out("echo nop >current_tracer; echo >set_ftrace_filter; echo 1 >tracing_on")
    assert counts == dict.fromkeys(REACHES, 100)


@kernels
def test_background_workloads_stop_and_report(shared_guest):
    sleepers = shared_guest.start_workload("sleepers --count 20 --ms 50")
    calls = shared_guest.start_workload("calls --endless")
    assert shared_guest.workload("hackbench --count 2")[0]["messages"] == 800
    assert shared_guest.workload("sleep --ms 500")[0]["ns"] >= 500_000_000
    assert [w["tid"] for w in calls.stop() if w["calls"]] == calls.ready["tids"]
    assert sleepers.stop()[0]["migrations"] > 0
    shared_guest.out("modprobe -a dummy brd ext4 virtio_net virtio_rng && rmmod dummy brd")
    shared_guest.assert_clean_log()


def test_a_damaged_guest_is_noticed(kernel):
    with rig.RestoredGuest(kernel) as guest:
        guest.out("echo 'WARNING: CPU: 0 PID: 1 at nowhere' >/dev/kmsg")
        with pytest.raises(rig.RigError, match="at nowhere"):
            guest.assert_clean_log()
        with pytest.raises(rig.RigError, match="panicked"):
            guest.sh("echo c >/proc/sysrq-trigger")


def test_a_guest_that_never_boots_is_reported_as_lost(kernel):
    with pytest.raises(rig.GuestLost, match="no tracer"):
        rig.PlainGuest(kernel, cpu="no-such-cpu")


def test_an_orphan_is_found_and_ended():
    with rig.Process("sh", "-c", "setsid sleep 100 & echo $!") as parent:
        orphan = int(parent.out.expect(r"\d+\n")[0])
        parent.popen.wait()
        assert rig.wait_until(parent.family, "the orphan") == [orphan]
    rig.wait_until(lambda: not parent.family(), "the orphan's end")


def test_a_socket_is_awaited_until_it_listens():
    path = rig.process.short_folder() / "a (socket)"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        assert path.exists() and not rig.listens(path)
        server.listen()
        rig.wait_until(lambda: rig.listens(path), "the socket")
    assert not rig.listens(path)
    path.unlink()
    path.parent.rmdir()


def test_a_process_is_found_in_the_middle_of_an_exec():
    again = 'exec sh -c "$0" "$0"'
    with rig.Process("sh", "-c", again, again) as process:
        assert [process.family() for _ in range(100)] == [[process.pid]] * 100


@pytest.mark.long
@rig.each_cpu
def test_qemu_10_runs_from_the_cache(kernel):
    with rig.PlainGuest(kernel, env=rig.qemu10()) as guest:
        assert guest.monitor.call("query-version")["qemu"]["major"] == 10
        assert guest.power_off() == 0


@pytest.mark.long
def test_the_debian_system_boots():
    with rig.debian_guest() as guest:
        assert guest.out("systemctl is-system-running --wait") == "running"
        assert "bpftrace v" in guest.out("bpftrace --version")
        assert len(guest.workload("calls")) == 2
        guest.assert_clean_log()

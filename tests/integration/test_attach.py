"""Tracing a plain QEMU's guest, and leaving it as it was, however vmm ends."""

import random
import re
import signal
import time

import pytest

import rig
from rig.tracing import EXACT, addresses_of, code_of, traced

any_kernel = rig.on_kernels(*rig.ONE_PER_CPU, long=rig.ALL)

PROBE = "ksys_readahead"
WATCHED = (PROBE, "ksys_write", "do_init_module", "machine_restart")
DETOURED = ("update_process_times", "arch_ftrace_update_code")
TRACEFS = "/sys/kernel/tracing"
# `yield` and `pause`, as QEMU's log spells their bytes.
SPIN_HINT = {"arm64": "d503203f", "riscv64": "0100000f", "x86_64": "f3 90"}


def code(guest):
    return code_of(guest, *WATCHED), code_of(guest, *DETOURED, size=256)


@pytest.fixture
def guest(shared_guest):
    before = code(shared_guest)
    yield shared_guest
    assert shared_guest.monitor.state() == "running"
    assert code(shared_guest) == before
    shared_guest.assert_clean_log()


def clean_up(guest):
    done = rig.run("--qmp", guest.qmp, "--cleanup")
    assert done.status == 0, done.stderr


def assert_counts_exactly(guest, *flags):
    with guest.attach("--trace", PROBE, *flags) as vmm:
        workers = guest.workload("calls --count 2000")
        assert vmm.stop() == 0
        events = vmm.events()
    for worker in workers:
        assert [entry["args"] for entry in rig.of_type(events, "entry", tid=worker["tid"])] == [
            {"fd": worker["fd"], "offset": n, "count": worker["tid"]} for n in range(2000)]
    (summary,) = rig.of_type(events, "summary")
    assert (summary["hits"], summary["complete"]) == (4000, True)


def assert_ftrace_counts(guest):
    """A glob would take the kernel a second to match."""
    guest.out(f": ${{number:=$(grep -m 1 -nx {PROBE} {TRACEFS}/available_filter_functions)}}; "
              f"cd {TRACEFS}; echo ${{number%:*}} >set_ftrace_filter && "
              "echo function >current_tracer")
    guest.workload("calls --count 5")
    assert guest.out(f"grep -c ' {PROBE} ' trace; echo nop >current_tracer; cd /") == "10"


@any_kernel
@pytest.mark.parametrize("flags", [(), ("--via", "hypercall", *EXACT)], ids=["ring", "hypercall"])
def test_calls_are_exact(guest, flags):
    assert_counts_exactly(guest, *flags)


@any_kernel
def test_a_paused_guest_stays_paused_and_is_traced_once_it_runs(guest):
    guest.monitor.call("stop")
    with guest.attach("--trace", PROBE, "--count", socket=True) as vmm:
        assert guest.monitor.state() == "paused"
        guest.monitor.call("cont")
        client = vmm.client()
        rig.wait_until(lambda: client.call("callsites.list")[0]["path"] == "count", "the arming")
        guest.workload("calls --count 5")
        guest.monitor.call("stop")
        # On riscv64, a vCPU may have been stopped in the middle of a site.
        status = vmm.stop()
        assert status == ("cannot restore the guest" in vmm.stderr)
        assert status == 0 or guest.kernel.arch == "riscv64"
        assert guest.monitor.state() == "paused"
        assert rig.of_type(vmm.events(), "count")[0]["count"] == 10
    guest.monitor.call("cont")
    clean_up(guest)


@any_kernel
@pytest.mark.parametrize("name", ["tp:sched_process_exit", "loop:lo_ioctl"])
@pytest.mark.usually_on("arm64")
def test_a_tracer_that_needs_the_guests_help_can_be_added_in_a_pause(guest, name):
    """A tracepoint needs a probe, and a distant module a veneer."""
    guest.out("modprobe loop; dd if=/dev/zero of=/tmp/file count=64 status=none")
    with guest.attach("--trace", PROBE, "--count", socket=True) as vmm:
        guest.monitor.call("stop")
        try:
            with traced(vmm, name, count=True) as tracer:
                guest.monitor.call("cont")
                rig.wait_until(lambda: not tracer.client.call("tracer.list")[-1]["muted"], "arming")
                guest.out("losetup /dev/loop3 /tmp/file && losetup -d /dev/loop3")
        finally:
            guest.monitor.call("cont")
        assert vmm.stop() == 0
    assert tracer.summary["hits"] >= 2
    assert tracer.summary["muted_ns"] > 0 or not name.startswith("tp:")
    assert not rig.of_type(tracer.notices, "notice", kind="yielded")


@rig.on_kernels("riscv64-trixie")
def test_waiting_for_a_safe_moment_to_begin_is_not_muted_time(guest):
    """These sites have two instructions, and a vCPU in its entry code could be between them."""
    load = guest.start_workload("calls --endless --cpu 0")
    with guest.attach(socket=True) as vmm:
        for _ in range(10):
            with traced(vmm, "ksys_write", count=True) as tracer:
                pass
            assert tracer.summary["complete"]
        assert vmm.stop() == 0
    load.stop()


@any_kernel
@pytest.mark.usually_on("arm64")
def test_the_hottest_site_is_muted_and_named(guest):
    """The cool site goes by ring: on a busy host, one hypercall alone can cost more than 1%."""
    with guest.attach("--max-overhead", "1", "--trace", PROBE, "--count", "--by", "current->pid",
                      "--trace", "ksys_write", "--count", "--by", "tid") as vmm:
        load = guest.start_workload("calls --endless --cpu 0")
        (notice,) = rig.wait_until(lambda: rig.of_type(vmm.events(), "notice", kind="muted"),
                                   "the notice")
        load.stop()
        (writer,) = guest.workload("calls --call write --count 9 --cpu 0")
        assert vmm.stop() == 0
        events = vmm.events()
    assert PROBE in notice["message"] and "ksys_write" not in notice["message"]
    assert rig.of_type(events, "count", key={"tid": writer["tid"]})[0]["count"] == 9
    hot, cool = rig.of_type(events, "summary")
    assert hot["muted_ns"] > 0 and not hot["complete"] and cool["complete"]


@any_kernel
def test_a_dead_vmm_stalls_the_guest_only_once(guest):
    """If each call waited for us, they would take days."""
    with guest.attach("--trace", PROBE, "--via", "hypercall", "--ret", "--trace", "ksys_write",
                      "--ring-size", "64K", *EXACT) as vmm:
        vmm.stop(signal.SIGKILL)
    for call in "readahead", "write":
        assert [worker["outcomes"] for worker in guest.workload(
            f"calls --call {call} --count 50000")] == [{"EBADF": 50000}] * 2
    assert_ftrace_counts(guest)
    guest.out("modprobe dummy && rmmod dummy")
    assert_counts_exactly(guest)


@any_kernel
@pytest.mark.usually_on("arm64")
def test_a_stopped_vmm_owns_up_and_goes_on(guest):
    with guest.attach("--trace", PROBE, "--count") as vmm:
        vmm.send_signal(signal.SIGSTOP)
        assert_ftrace_counts(guest)
        vmm.send_signal(signal.SIGCONT)
        with_notice = rig.wait_until(lambda: rig.of_type(vmm.events(), "notice"), "a notice")
        guest.workload("calls --count 50")
        assert vmm.stop() == 0
        (summary,) = rig.of_type(vmm.events(), "summary")
    assert [notice["kind"] for notice in with_notice] == ["resumed"]
    assert (summary["hits"], summary["complete"]) == (100, False)


@rig.each_cpu
def test_a_vcpu_that_waits_for_us_says_that_it_spins(kernel, tmp_path):
    """QEMU logs a block of code only when it first runs. Ours lies outside the kernel's text."""
    log = tmp_path / "blocks"
    with rig.RestoredGuest(kernel) as guest:
        start, end = addresses_of(guest, ("_stext", "_etext"))
        guest.monitor.human(f"logfile {log}")
        guest.monitor.human("log in_asm")
        with guest.attach("--trace", PROBE, "--via", "hypercall") as vmm:
            vmm.send_signal(signal.SIGSTOP)
            guest.workload("calls --count 1 --cpu 1")
            vmm.send_signal(signal.SIGCONT)
            assert vmm.stop() == 0
        guest.monitor.human("log none")
    hints = re.findall(rf"^0x(f\w{{15}}): +{SPIN_HINT[kernel.arch]} ", log.read_text(), re.M)
    assert [hint for hint in hints if not start <= int(hint, 16) < end]


@rig.each_cpu
def test_a_hypercall_reads_private_ram_in_batches(guest):
    """The string takes a walk of three levels or more. The first hits only show the way."""
    with guest.attach("--trace", "do_sys_openat2", "--via", "hypercall", "--show", "filename",
                      *EXACT, env={"LD_PRELOAD": rig.BUILD / "programs/batch_log.so"}) as vmm:
        guest.workload("bench --call open --count 200 --comm timed")
        assert vmm.stop() == 0
        entries = rig.of_type(vmm.events(), "entry", comm="timed")
    assert [entry["show"]["filename"] for entry in entries] == ["var/lib/service/state.db"] * 200
    assert sum(int(pieces) > 3 for pieces in re.findall(r"batch of (\d+)", vmm.stderr)) > 150


@rig.each_cpu
@pytest.mark.parametrize("rounds", [3, pytest.param(100, marks=pytest.mark.long)])
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["kill", "stop"])
@pytest.mark.usually_on("x86_64")
def test_the_guest_outlives_a_blow_at_any_moment(guest, blow, rounds):
    """The moments are spread over a whole run: attaching, tracing and detaching."""
    chance = random.Random(blow)
    flags = ("--trace", f"{PROBE},vfs_*", "--hist", "duration", "--trace", "tp:sched_switch",
             "--count", "--by", "next->pid", "--duration", "100ms", *EXACT)
    load = guest.start_workload("calls --endless --call getppid --cpu 1")
    began = time.monotonic()
    with guest.attach(*flags) as vmm:
        assert vmm.wait() == 0
    whole = time.monotonic() - began
    for number in range(rounds):
        with guest.attach(*flags, "--ring-size", chance.choice(["64K", "1M"]), wait=False) as vmm:
            time.sleep(chance.uniform(0.2 * whole, whole))
            vmm.send_signal(blow)
            assert guest.workload("calls --count 500 --cpu 0")[0]["outcomes"] == {"EBADF": 500}
            if number % 3 == 0:
                assert_ftrace_counts(guest)
            vmm.send_signal(signal.SIGCONT)
            assert vmm.wait() in (0, -signal.SIGKILL), vmm.stderr
    assert set(load.stop()[0]["outcomes"]) == {"ok"}
    clean_up(guest)
    assert_counts_exactly(guest)


@rig.each_cpu
@pytest.mark.parametrize("rounds", [2, pytest.param(200, marks=pytest.mark.long)])
@pytest.mark.usually_on("arm64")
def test_attaching_again_takes_no_more_guest_memory(guest, rounds):
    def attach(number):
        with guest.attach("--trace", PROBE, "--if", f"offset == {number}", "--trace",
                          "tp:sched_switch", "--count", "--ring-size", f"{1 + number % 2}M") as vmm:
            vmm.stop(signal.SIGKILL if number % 3 == 1 else signal.SIGINT)

    def allocated():
        """Task stacks come and go by themselves."""
        return guest.out("grep vmalloc /proc/vmallocinfo | "
                         "grep -vE 'copy_process|dup_task|clone' | awk '{ print $2 }' | sort")

    attach(0)
    before = allocated()
    for number in range(1, rounds + 1):
        attach(number)
    assert allocated() == before

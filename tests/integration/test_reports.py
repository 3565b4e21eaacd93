"""--fail-on, --fail-on-log and --ignore-log, with reports that stock kernels really make."""

import pytest

import rig
from rig.memory import guest_with_open_memory

HUNG_TASK = """
    modprobe brd; modprobe ext4; mkdir -p /frozen; mke2fs /dev/ram0 >/dev/null &&
    mount -t ext4 /dev/ram0 /frozen && fsfreeze --freeze /frozen &&
    echo 1 >/proc/sys/kernel/hung_task_timeout_secs && { touch /frozen/file & } &&
    until dmesg | grep -q 'for more than'; do sleep 0.2; done;
    fsfreeze --unfreeze /frozen; wait; umount /frozen; dmesg -c >/dev/null"""
# RCU's thread cannot end a grace period while a task of a higher priority holds its CPU. The forks
# keep one under way for nearly all of the time.
RCU_STALL = """
    echo 3 >/sys/module/rcupdate/parameters/rcu_cpu_stall_timeout;
    echo -1 >/proc/sys/kernel/sched_rt_runtime_us; taskset -p 1 $$;
    for thread in $(pidof rcu_sched rcu_preempt); do taskset -p 2 $thread; done;
    while :; do /bin/true; done & forks=$!;
    until dmesg | grep -q 'detected stall'; do taskset 2 workload hog --ms 4000; done;
    kill $forks; wait"""
ARM64 = rig.on_kernels("arm64-trixie", long=["arm64-bookworm", "arm64-trixie-backports"])


@pytest.fixture(scope="module")
def guest(kernel, tmp_path_factory):
    append = "slub_debug=FZU,kmalloc-1k,kmalloc-2k rcutree.kthread_prio=1"
    with guest_with_open_memory(kernel, tmp_path_factory.mktemp("ram"), append=append) as guest:
        yield guest


def verdict(guest, provoke, *flags):
    """The status, the reason, and the line that vmm blames."""
    with guest.attach(*flags, socket=True) as vmm:
        provoke(guest)
        status = vmm.stop()
        events = vmm.events()
    reason = events[-1]["reason"]
    return status, reason, "".join(event["message"]
                                   for event in rig.of_type(events, "notice", kind=reason))


def hang_a_task(guest):
    guest.out(" ".join(HUNG_TASK.split()))


def overwrite_a_redzone(guest):
    """Before a netlink socket. A kernel that checks its slabs does not hash their addresses."""
    socket = int(guest.out("tail -n 1 /proc/net/netlink").split()[0], 16)
    guest.memory.write(socket - 1, b"\0")
    guest.sh("for size in 1k 2k; do echo 1 >/sys/kernel/slab/kmalloc-$size/validate; done")
    assert "Redzone overwritten" in guest.out("dmesg -c | grep overwritten")


@ARM64
@pytest.mark.parametrize("provoke, reason, words", [
    (hang_a_task, "warn", "for more than"), (overwrite_a_redzone, "oops", "Redzone overwritten")])
def test_a_report_fails_the_run_unless_it_is_ignored(guest, provoke, reason, words):
    status, given, line = verdict(guest, provoke, "--fail-on", "warn", "--ignore-log", "other")
    assert (status, given) == (5, reason) and words in line
    assert verdict(guest, provoke, "--fail-on", "warn", "--ignore-log", words)[0] == 0


@ARM64
def test_any_line_can_fail_the_run(guest):
    def log(*lines):
        return lambda guest: [guest.out(f"echo {line} >/dev/kmsg") for line in lines]

    flags = "--fail-on-log", "^never$", "--fail-on-log", "test [0-9]+ (FAIL|lost)", \
        "--ignore-log", "test 7 "
    log("test 1 FAIL before the attach")(guest)
    assert verdict(guest, log("test 2 passed", "test 7 FAIL"), *flags)[0] == 0
    assert verdict(guest, log("test 7 FAIL", "test 8 FAIL"), *flags) == (
        5, "log", "the guest reported: test 8 FAIL")


@ARM64
def test_an_rcu_stall_fails_the_run(guest):
    """It changes how the guest schedules, so it comes last."""
    status, reason, line = verdict(guest, lambda guest: guest.out(" ".join(RCU_STALL.split())),
                                   "--fail-on", "warn")
    assert (status, reason) == (5, "warn") and "stall" in line


@rig.on_kernels("arm64-trixie", long=rig.ALL)
def test_a_clean_boot_passes(kernel):
    with rig.LaunchedGuest(kernel, "--fail-on", "warn", "--trace", "sched:sched_process_exec",
                           "--count", run="modprobe ext4; modprobe virtio_pci") as guest:
        assert guest.vmm.wait() == 0
        events = guest.vmm.events()
    assert rig.of_type(events, "summary")[0]["hits"] and not rig.of_type(events, "notice",
                                                                         kind="overrun")

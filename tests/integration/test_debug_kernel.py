"""A fuzzer's kernel: KASAN, lockdep, debug objects, KCOV, IBT, frame pointers, no BPF JIT."""

import pytest

import rig
from rig.backtraces import assert_holds_in_order, logged_by, sure_frames
from rig.kernels import DEVELOPERS_KERNEL
from rig.tracing import EXACT

pytestmark = [pytest.mark.long, rig.on_kernels(DEVELOPERS_KERNEL)]

PROVOKE = "/sys/kernel/debug/provoke-crash/DIRECT"
TRACERS = [("--trace", "ksys_readahead"),
           ("--trace", "ksys_readahead", "--ret", "--stack", "--show", "current->comm", *EXACT),
           ("--trace", "ksys_readahead", "--trace", "tp:sched_switch", "--count"),
           ("--trace", "ksys_readahead", "--trace", "*", "--exclude", "ksys_readahead", "--count",
            *EXACT)]


def test_our_presence_logs_nothing(kernel):
    """With one idle CPU, the tick that queues our work comes on the stack where the item lies."""
    with rig.PlainGuest(kernel, cpus=1, append="panic_on_warn=1") as guest:
        before = guest.out("sleep 3; dmesg")
        for flags in TRACERS:
            with guest.attach("--debuginfo", kernel.tree, *flags) as vmm:
                guest.workload("calls --count 20")
                assert vmm.stop() == 0
                assert len(rig.of_type(vmm.events(), "entry", fn="ksys_readahead")) == 20
        # The kernel notes each record depth of a stack, with or without us.
        assert [line for line in guest.out("dmesg").removeprefix(before).splitlines()
                if line and "used greatest stack depth" not in line] == []


def test_system_calls_events_and_samples_log_nothing(kernel):
    """All events, but for those of lockdep's own locks, which come too fast for an emulator."""
    online = "/sys/devices/system/cpu/cpu1/online"
    with rig.PlainGuest(kernel, append="panic_on_warn=1") as guest:
        with guest.attach("--debuginfo", kernel.tree,
                          "--trace", "sys:*", "--trace", "profile:hz:49", "--stack",
                          "--trace", "tracepoint:*,tracepoint:ext4:*,tp:ext4:*", "--by", "fn,cpu",
                          "--exclude", "tracepoint:lock:*,tracepoint:preemptirq:*", *EXACT) as vmm:
            guest.out(f"echo 0 >{online} && echo 1 >{online} && modprobe brd && modprobe ext4 && "
                      "{ mount -t ext4 /dev/ram0 /mnt; rmmod ext4 && modprobe ext4; }")
            events = vmm.finish()
        assert rig.of_type(events, "return", fn="mount") and rig.of_type(events, "count")
        assert rig.of_type(events, "entry", fn="profile:hz:49", cpu=1)
        assert guest.out("grep debug_locks: /proc/lockdep_stats").split()[1] == "1"
        guest.assert_clean_log()


def test_a_launch_logs_nothing(kernel):
    with rig.LaunchedGuest(kernel, "--debuginfo", kernel.tree, "--trace", "ksys_readahead,vfs_*",
                           "--ret", append="panic_on_warn=1") as guest:
        workers = guest.workload("calls --count 20")
        guest.out("modprobe loop && rmmod loop")
        events = guest.finish()
    assert len(rig.of_type(events, "return", fn="ksys_readahead")) == 20 * len(workers)


def stacks_of(guest, crash, *headings):
    """The frames under each heading of the report, from the buggy function on."""
    log = logged_by(guest, f"echo {crash} >{PROVOKE}")
    parts = [sure_frames(log.split(heading)[1].split("\n\n")[0].split("</TASK>")[0])
             for heading in headings]
    return [frames[frames.index("lkdtm_do_action"):][:6] for frames in parts], parts


@pytest.mark.parametrize("crash, headings", [
    ("READ_AFTER_FREE", ("Call Trace:", "Allocated by", "Freed by")),
    ("WARNING", ("Call Trace:",))])
def test_reports_keep_their_frames_under_a_graph_of_everything(kernel, crash, headings):
    with rig.PlainGuest(kernel, append="kasan_multi_shot printk.time=0") as guest:
        guest.out("mount -t debugfs none /sys/kernel/debug")
        untraced, _ = stacks_of(guest, crash, *headings)
        with guest.attach("--debuginfo", kernel.tree, "--trace", "ksys_write", "--graph", "*",
                          "--flight", "1M", "--max-overhead", "100") as vmm:
            _, traced = stacks_of(guest, crash, *headings)
            assert vmm.stop() == 0
    for frames, expected in zip(traced, untraced):
        assert_holds_in_order(frames, expected)

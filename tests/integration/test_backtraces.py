"""The guest's own unwinder finds every frame through our code."""

import re

import rig
from rig.backtraces import assert_holds_in_order, logged_by, sure_frames
from rig.tracing import EXACT

# Between them ORC with and without rules for BPF images, and a chain that stops outside the text.
some_kernels = rig.on_kernels("x86_64-bookworm", "x86_64-trixie-backports", "riscv64-trixie",
                              long=rig.ALL)
OURS = "exotrace_trampoline"


def stack_of_a_sleeper(guest):
    pid = guest.out("sleep 1000 & echo $!")
    rig.wait_until(lambda: guest.out(f"cut -d ' ' -f 2,3 /proc/{pid}/stat") == "(sleep) S",
                   "the sleeper")
    stack = guest.out(f"cat /proc/{pid}/stack; kill {pid}; wait {pid} 2>/dev/null; true")
    return sure_frames(stack)


def own_call_trace(guest):
    """Of the task that asks for all tasks' stacks, from the function that prints them."""
    log = logged_by(guest, "echo t >/proc/sysrq-trigger")
    (trace,) = [part for part in log.split("task:") if "write_sysrq_trigger" in part]
    frames = sure_frames(trace.split("Sched Debug")[0])
    return frames[frames.index("sched_show_task"):] if "sched_show_task" in frames else frames


@some_kernels
def test_a_sleeper_has_its_whole_stack_beneath_traced_returns(shared_guest):
    untraced = stack_of_a_sleeper(shared_guest)
    with shared_guest.attach("--trace", "do_nanosleep,hrtimer_nanosleep,schedule", "--ret") as vmm:
        traced = stack_of_a_sleeper(shared_guest)
        assert vmm.stop() == 0
    assert_holds_in_order(traced, untraced)
    assert OURS in traced


@some_kernels
def test_a_call_trace_in_the_log_has_every_frame_under_a_graph_of_everything(shared_guest):
    untraced = own_call_trace(shared_guest)
    with shared_guest.attach("--trace", "ksys_write", "--graph", "*", "--exclude",
                             "*unwind*,*kallsyms*,*printk*", "--flight", "1M",
                             "--max-overhead", "100") as vmm:
        traced = own_call_trace(shared_guest)
        assert vmm.stop() == 0
    assert_holds_in_order(traced, untraced)
    assert traced.count(OURS) >= 3


@rig.on_kernels("x86_64-bookworm", "x86_64-trixie-backports", long=["x86_64-trixie"])
def test_an_nmi_in_our_code_sees_the_stack_beneath_it(shared_guest):
    """CPU 1 is nearly always in the wait for an answer."""
    guest = shared_guest
    with guest.attach("--trace", "ksys_readahead", "--handler", rig.BUILD / "rig/handlers/slow.so",
                      *EXACT) as vmm:
        load = guest.start_workload("calls --endless --cpu 1")
        log = logged_by(guest, "taskset 1 sh -c 'for n in 1 2 3; do "
                               "echo l >/proc/sysrq-trigger; done'")
        load.stop()
        assert vmm.stop() == 0
    inside = [sure_frames(part) for part in log.split("NMI backtrace for cpu ")
              if re.match(rf"1\n(.*\n)*.*RIP: 0010:{OURS}", part)]
    assert any({"ksys_readahead", "do_syscall_64"} <= set(frames) for frames in inside), log

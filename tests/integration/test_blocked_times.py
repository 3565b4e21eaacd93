"""How long a task has been blocked, where the scheduler has forgotten when it last ran."""

import re

import rig
from rig.inspection import lines_of, start_sleeper, text_of, uptime_said

# Since Linux 6.12 a task can stay queued after it blocks, and a busy guest then moves some.
UNTIL_ONE_IS_MOVED = """
read -r before _ </proc/uptime
for i in 1 2; do (while :; do :; done) & done
moved=; until [ "$moved" ]; do
    pids=; for i in $(seq 50); do sleep 10000 & pids="$pids $!"; done
    for pid in $pids; do
        until grep -q nanosleep /proc/$pid/stack; do :; done
    done
    for pid in $pids; do
        grep -q 'exec_start.* 0.000000' /proc/$pid/sched && moved="$moved $pid"
    done
done
read -r after _ </proc/uptime; sleep 1; echo $before $after $moved
"""


@rig.on_kernels("arm64-trixie")
def test_a_task_that_was_moved_after_it_blocked_is_timed(kernel):
    with rig.PlainGuest(kernel) as guest:
        before, after, *moved = guest.out(UNTIL_ONE_IS_MOVED.strip()).split()
        first = uptime_said(guest)
        stacks = lines_of(guest, "--stacks")
        last = uptime_said(guest)
    for tid in moved:
        (stack,) = rig.of_type(stacks, "stack", tid=int(tid))
        seconds = stack["blocked_ns"] / 10**9
        assert first - float(after) - 0.02 <= seconds <= last - float(before) + 0.02


@rig.on_kernels("arm64-trixie")
def test_a_time_that_the_kernel_has_erased_is_not_guessed(kernel):
    with rig.PlainGuest(kernel) as guest:
        erased = start_sleeper(guest)
        guest.out("echo n >/proc/sysrq-trigger")
        timed = start_sleeper(guest)
        stacks = lines_of(guest, "--stacks")
        text = text_of(guest, "--stacks")
    assert rig.of_type(stacks, "stack", tid=erased)[0]["blocked_ns"] is None
    assert rig.of_type(stacks, "stack", tid=timed)[0]["blocked_ns"] > 0
    heading = r"^2 tasks in state S, for \d.*s \(1 for an unknown time\)"
    assert re.search(rf"{heading}\n  sleep {erased}, {timed}\n", text, re.M)

"""The longest pause that the listings cause, in a guest with few tasks and in one with many."""

import statistics

import rig
from measuring import Failure, kernel, settle
from rig import inspection
from rig.programs import put_program
from table import Row

FEW, MANY = 100, 20000
ROUNDS = 5


def longest_pause_ms(guest, tasks):
    """In a run of vmm that prints every listing. The median of some runs."""
    def run():
        with inspection.pauses_of(guest) as pauses:
            vmm = rig.run("--qmp", guest.qmp, "--format", "jsonl", "--ps", "--stacks", "--lsmod",
                          "--dmesg", "--list", "vfs_*")
        lines = rig.parse_jsonl(vmm.stdout)
        if vmm.status or min(len(rig.of_type(lines, kind)) for kind in ("task", "stack")) < tasks:
            raise Failure(f"the listings lack some of {tasks} tasks: {vmm.stderr}")
        return max(pauses) * 1000

    present = int(guest.out("cut -d/ -f2 /proc/loadavg").split()[0])
    inspection.start_crowd(guest, max(tasks - present + 10, 1))
    settle(guest)
    return statistics.median(run() for _ in range(ROUNDS))


def rows(arch):
    with rig.PlainGuest(kernel(arch), memory="4G") as guest:
        put_program(guest, "crowd")
        guest.out("ulimit -u 30000; echo 60000 >/proc/sys/kernel/threads-max")
        few, many = (longest_pause_ms(guest, tasks) for tasks in (FEW, MANY))
        guest.assert_clean_log()
    yield Row(f"Longest pause for all listings, {MANY:,} tasks", many, "ms", f"{FEW} tasks", few,
              share="2")

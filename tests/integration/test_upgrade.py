"""A guest in which the last release was killed is cleaned up and traced."""

import signal

import pytest

import rig
from guest_images import cache
from rig.tracing import EXACT, code_of

pytestmark = [pytest.mark.long, rig.each_cpu]

RELEASE = "960b360"
PROBE = "ksys_readahead"
WATCHED = (PROBE, "hrtimer_nanosleep", "update_process_times", "arch_ftrace_update_code")


def released_vmm():
    """Built from this repository's history."""
    folder = cache.root() / "releases" / RELEASE
    with cache.locked(folder):
        if not folder.exists():
            with cache.staged(folder) as new:
                cache.run("git", "archive", "--output", new / "tar", RELEASE, cwd=rig.CHECKOUT)
                cache.run("tar", "--extract", "--file", "tar", cwd=new)
                cache.run("make", "build/vmm", cwd=new, env={"MAKEFLAGS": ""})
    return folder / "build/vmm"


@pytest.mark.parametrize("cleans_up_first", [False, True])
def test_what_the_release_left_is_undone(kernel, cleans_up_first):
    with rig.PlainGuest(kernel) as guest:
        before = code_of(guest, *WATCHED, size=256)
        with guest.attach("--trace", f"{PROBE},hrtimer_nanosleep", "--ret", "--trace",
                          "tp:sched_switch", "--count", *EXACT, program=[released_vmm()]) as old:
            guest.workload("calls --count 10")
            # This task sleeps beneath the release's hook until we have come and gone.
            sleeper = guest.out("sleep 1000 & echo $!; sleep 1")
            old.stop(signal.SIGKILL)
        if cleans_up_first:
            assert rig.run("--qmp", guest.qmp, "--cleanup").status == 0
            assert code_of(guest, *WATCHED, size=256) == before
        with guest.attach("--trace", PROBE, "--ret", "--trace", "tp:sched_switch",
                          "--count") as vmm:
            workers = guest.workload("calls --count 100")
            assert vmm.stop() == 0
            events = vmm.events()
        assert len(rig.of_type(events, "return", err="EBADF")) == 100 * len(workers)
        assert [summary["complete"] for summary in rig.of_type(events, "summary")] == [True] * 2
        assert guest.sh(f"kill {sleeper}; wait {sleeper}").status == 128 + signal.SIGTERM
        assert code_of(guest, *WATCHED, size=256) == before
        guest.assert_clean_log()

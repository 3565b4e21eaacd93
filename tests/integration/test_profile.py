"""profile:, against a workload whose time is known."""

import math
import signal
import statistics

import pytest

import rig
from rig import formats
from rig.cpus import CPU1_OFF, CPU1_ON
from rig.programs import put_program
from rig.tracing import EXACT

pytestmark = rig.on_kernels(*rig.kernels.ONE_PER_CPU, long=rig.ALL)

OWN_CALLS_OF_PERF = {"begin_new_exec", "perf_event_mmap", "do_exit"}


@pytest.fixture(scope="module")
def guest(shared_guest):
    put_program(shared_guest, "two_paths")
    yield shared_guest
    shared_guest.assert_clean_log()


def timers(guest):
    """How many of perf's timers the guest lists, and whether it has our hotplug state.

    Its list can repeat or miss a timer that fires while it is printed.
    """
    counts = guest.sh("for i in $(seq 9); do grep -c perf_swevent_hrtimer /proc/timer_list; done")
    return (statistics.median(map(int, counts.output.split())),
            guest.sh("grep -q exotrace /sys/devices/system/cpu/hotplug/states").status == 0)


@pytest.mark.usually_on("arm64", "x86_64")
def test_samples_fall_three_to_one_and_start_at_the_interrupted_code(guest, tmp_path):
    with guest.attach("--trace", "profile:hz:499", "--by", "comm,stack",
                      "-o", tmp_path / "cpu.folded") as vmm:
        guest.out("taskset 2 two_paths 1.5")
        events = vmm.finish()
    assert rig.of_type(events, "summary")[0]["complete"]
    stacks = {tuple(frames.split(";")): weight
              for frames, weight in formats.folded(tmp_path / "cpu.folded").items()}
    ours = {frames: weight for frames, weight in stacks.items() if frames[0] == "two_paths"}
    first, second = (sum(weight for frames, weight in ours.items()
                         if any(frame.endswith(f"sys_{name}") for frame in frames))
                     for name in ("read", "pread64"))
    total = first + second
    assert total > 100 and abs(first / total - 0.75) < 5 * math.sqrt(0.75 * 0.25 / total)
    hottest = max((frames for frames in ours if len(frames) > 2), key=ours.get)
    assert hottest[hottest.index("vfs_read") + 1] == "read_zero" and len(hottest) < 16
    # The timer's frames are not shown. The process itself calls perf as it starts, maps and ends.
    assert [frames for frames in ours if any("perf_" in frame for frame in frames) and
            (not OWN_CALLS_OF_PERF & set(frames) or "perf_swevent_hrtimer" in frames)] == []
    assert 0.1 < ours["two_paths", "[user]"] / sum(ours.values()) < 0.4
    assert stacks["swapper/0", "[idle]"] > 50
    assert timers(guest) == (0, False)


def test_samples_come_at_their_rate_and_follow_a_cpu_that_comes_and_goes(guest):
    guest.out(CPU1_OFF)
    with guest.attach("--trace", "profile:ms:10", "--stack", "--show", "uid",
                      "--trace", "profile:hz:50", "--if", "cpu == 1", "--count", *EXACT) as vmm:
        assert timers(guest) == (2, True)
        for _ in range(2):
            guest.out(f"{CPU1_ON} && taskset 2 two_paths 0.3 && {CPU1_OFF}")
        guest.out(CPU1_ON)
        assert timers(guest) == (4, True)
        events = vmm.finish()
    samples = rig.of_type(events, "entry", fn="profile:ms:10", cpu=1, comm="two_paths")
    assert len({sample["pid"] for sample in samples}) == 2
    assert all(sample["caller"] == sample["stack"][0] and sample["show"] == {"uid": 0}
               for sample in samples)
    gaps = sorted(later["ts"] - earlier["ts"] for earlier, later in zip(samples, samples[1:]))
    assert 8e6 < gaps[len(gaps) // 2] < 12e6
    assert rig.of_type(events, "count")[0]["count"] > len(samples) / 4


def test_the_timers_of_a_killed_vmm_do_no_harm_and_are_cleaned_up(guest):
    with guest.attach("--trace", "profile:hz:99", "--by", "uid,stack") as vmm:
        assert vmm.stop(signal.SIGKILL) == -signal.SIGKILL
    guest.out(f"{CPU1_OFF} && {CPU1_ON} && two_paths 0.1")
    assert timers(guest) == (2, True)
    assert rig.run("--qmp", guest.qmp, "--cleanup").status == 0
    assert timers(guest) == (0, False)


@pytest.mark.long
def test_a_condition_sees_the_interrupted_address(guest):
    with guest.attach("--trace", "profile:hz:499", "--if", "(long)ip > 0", "--by", "caller") as vmm:
        guest.out("two_paths 0.3")
        assert [row["key"] for row in rig.of_type(vmm.finish(), "count")] == [{"caller": "[user]"}]


def test_a_fifth_rate_is_refused(guest):
    rates = ",".join(f"profile:hz:{n}" for n in range(1, 6))
    result = rig.run("--qmp", guest.qmp, "--trace", rates)
    assert result.status == 1 and "at most 4 different" in result.stderr
    assert timers(guest) == (0, False)

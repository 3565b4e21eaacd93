"""Every function at once: under load, in NMIs, and while CPUs come and go."""

import os

import pytest

import rig
from rig.cpus import CPU1_OFF, CPU1_ON
from rig.tracing import traced

pytestmark = rig.on_kernels(*rig.ONE_PER_CPU, long=[*rig.ALL, "arm64-trixie+clang"])

HOTPLUG = f"{CPU1_OFF} && {CPU1_ON}"


@pytest.fixture(scope="module")
def guest(kernel):
    with rig.LaunchedGuest(kernel, "-o", os.devnull, "--format", "folded", socket=True,
                           output=False) as guest:
        guest.out("true")
        yield guest
        assert guest.power_off() == 0
        guest.assert_clean_log()


@pytest.mark.parametrize("returns", [pytest.param(False, marks=pytest.mark.usually_on("x86_64")),
                                     True], ids=["entries", "returns"])
def test_hackbench_and_hotplug_with_every_function_traced(guest, returns):
    client = guest.vmm.client()
    everything = client.call("tracer.attach", functions=["*"], via="ring", ret=returns)
    with traced(guest.vmm, "ksys_write", "ksys_readahead", by=["fn"],
                when='comm == "known"') as known:
        (report,) = guest.workload("hackbench --count 5 --comm known")
        guest.out(HOTPLUG)
        guest.workload("calls --count 100 --comm known")
    summary = client.call("tracer.detach", id=everything["id"])
    guest.assert_clean_log()
    counts = {row["key"]["fn"]: row["count"] for row in known.of("count")}
    assert everything["sites"] > (5000 if guest.kernel.flavour == "clang" else 30_000)
    assert counts["ksys_readahead"] == 200 and counts["ksys_write"] >= report["messages"] == 2000
    assert summary["hits"] == summary["delivered"] > 50 * report["messages"]
    assert summary["missed_returns"] < summary["hits"] / 10


def test_every_tracepoint(guest):
    with traced(guest.vmm, "tp:*", count=True) as tracer:
        (report,) = guest.workload("hackbench --count 5")
    guest.assert_clean_log()
    counts = {row["key"]["fn"]: row["count"] for row in tracer.of("count")}
    assert counts["tp:sys_enter"] > 2 * report["messages"] and counts["tp:sched_process_fork"] >= 40
    assert len(counts) > 20 and tracer.summary["complete"]


@pytest.mark.long
def test_every_function_reads_memory_and_takes_its_stack(guest):
    """The kernel's readers, and all that they call, are among the functions."""
    with (traced(guest.vmm, "*", when="current->mm->map_count == 1234567") as rejected,
          traced(guest.vmm, "*", when='comm == "known"',
                 by=["stack", "current->real_parent->comm"]) as stacks):
        guest.workload("calls --count 5 --comm known")
        guest.out(HOTPLUG)
    assert rejected.summary["filtered"] > 1000 and not rejected.summary["delivered"]
    assert any("readahead" in str(row["key"]["stack"]) for row in stacks.of("count"))
    guest.assert_clean_log()

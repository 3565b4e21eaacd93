"""--max-overhead, with its default, against the time that a vCPU really loses."""

import os

import rig

pytestmark = rig.on_kernels("arm64-trixie", long=rig.ONE_PER_CPU)

PROBE = "ksys_readahead"


def kinds(vmm):
    return [notice["kind"] for notice in rig.of_type(vmm.events(), "notice")]


def test_a_rare_call_that_waits_long_is_muted(shared_guest):
    with shared_guest.attach("--trace", PROBE, "--handler",
                             rig.BUILD / "rig/handlers/slow.so") as vmm:
        load = shared_guest.start_workload("calls --endless --cpu 1")
        rig.wait_until(lambda: "muted" in kinds(vmm), "the notice")
        load.stop()
        assert vmm.stop() == 0
        assert "of CPU 1," in rig.of_type(vmm.events(), "notice")[0]["message"]


def test_a_site_comes_back_after_a_burst_on_a_host_with_no_spare_core(shared_guest):
    guest, cores = shared_guest, os.sched_getaffinity(0)
    with guest.attach("--trace", PROBE, "--via", "hypercall", "--by", "current->comm") as vmm:
        for process in guest.process, vmm:
            process.confine({min(cores)})
        try:
            load = guest.start_workload("calls --endless --cpu 1 --comm burst")
            rig.wait_until(lambda: kinds(vmm)[:3] == ["muted", "unmuted", "muted"], "a relapse")
            load.stop()
        finally:
            guest.process.confine(cores)
        rig.wait_until(lambda: kinds(vmm)[-1] == "unmuted", "the site's return")
        guest.workload("calls --count 7 --cpu 0 --comm calm")
        assert vmm.stop() == 0
        events = vmm.events()
    assert rig.of_type(events, "count", key={"current->comm": "calm"})[0]["count"] == 7
    (summary,) = rig.of_type(events, "summary")
    # Two seconds, and then twice that.
    assert summary["muted_ns"] >= 6e9 and not summary["complete"]


def test_a_guest_that_was_paused_starts_from_no_counts(shared_guest):
    guest = shared_guest
    with guest.attach("--trace", PROBE, "--count", "--max-overhead", "100") as vmm:
        guest.workload("calls --count 25000")
        assert vmm.stop() == 0
    guest.monitor.call("stop")
    with guest.attach("--trace", PROBE, "--count", socket=True) as vmm:
        guest.monitor.call("cont")
        client = vmm.client()
        rig.wait_until(lambda: client.call("callsites.list")[0]["path"] == "count", "the arming")
        guest.workload("calls --count 5")
        assert vmm.stop() == 0
        assert rig.of_type(vmm.events(), "count")[0]["count"] == 10

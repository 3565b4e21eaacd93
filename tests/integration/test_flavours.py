"""Tracing on every other flavour of kernel, on a CPU that enforces all that it asks for."""

import pytest

import rig

pytestmark = [pytest.mark.long, rig.on_kernels(*rig.FLAVOURS)]

CPUS = {"arm64": "max,pauth-impdef=on", "x86_64": "max"}
CALLS = 2000


def assert_exact(events, workers, kind):
    for worker in workers:
        calls = rig.of_type(events, kind, fn="ksys_readahead", tid=worker["tid"])
        assert [(call["cpu"], *call["args"].values()) for call in calls] == [
            (worker["cpu"], worker["fd"], offset, worker["tid"]) for offset in range(CALLS)]


def test_a_launched_guest_is_traced_from_its_first_initcall(kernel):
    with rig.LaunchedGuest(kernel, "--trace", "ksys_readahead", "--trace", "*", "--exclude",
                           "ksys_readahead", "--count", qemu=["-cpu", CPUS[kernel.arch]]) as guest:
        workers = guest.workload(f"calls --count {CALLS}")
        guest.out("modprobe loop && rmmod loop")
        events = guest.finish()
    assert_exact(events, workers, "entry")
    assert rig.of_type(events, "count", key={"fn": "do_one_initcall"})[0]["count"] > 100


def test_returns_are_traced_in_an_attached_guest(kernel):
    with rig.PlainGuest(kernel, cpu=CPUS[kernel.arch]) as guest:
        for path in "ring", "hypercall":
            with guest.attach("--trace", "ksys_readahead", "--ret", "--via", path,
                              "--on-full", "wait", "--max-overhead", "100") as vmm:
                workers = guest.workload(f"calls --count {CALLS}")
                assert vmm.stop() == 0
                assert_exact(vmm.events(), workers, "return")
                assert {call["err"] for call in rig.of_type(vmm.events(), "return")} == {"EBADF"}
        guest.assert_clean_log()


def test_system_calls_events_and_samples(kernel):
    """A kernel that lacks an option for one of them is told which."""
    needs = {"sys:readahead": "CONFIG_FUNCTION_TRACER", "profile:hz:99": "CONFIG_PERF_EVENTS",
             "raw_syscalls:sys_enter": "CONFIG_BPF_EVENTS"}
    with rig.PlainGuest(kernel, cpu=CPUS[kernel.arch]) as guest:
        for pattern, option in needs.items():
            if option not in kernel.config:
                refused = rig.run("--qmp", guest.qmp, "--trace", pattern)
                assert refused.status == 1 and option in refused.stderr
                continue
            with guest.attach("--trace", pattern, "--stack", "--on-full", "wait",
                              "--max-overhead", "100") as vmm:
                worker, = guest.workload("calls --count 200 --cpu 1; sleep 0.1")
                events = vmm.finish()
            entries = rig.of_type(events, "entry")
            assert rig.of_type(events, "summary")[0]["complete"]
            assert entries and all(entry["stack"] for entry in entries)
            words = [entry["args"].get("args") or [*entry["args"].values()] for entry in entries]
            assert pattern.startswith("profile") or [
                each[1] for each in words if each[2:3] == [worker["tid"]]] == list(range(200))
        guest.assert_clean_log()

"""An idle guest with no timer due takes no ticks, and is not hung for that."""

import time

import pytest

import rig
from rig.tracing import code_of

NO_WATCHDOGS = "nowatchdog sysctl.kernel.hung_task_timeout_secs=0"
NO_TIMERS = (f"{NO_WATCHDOGS} psi=0 ipv6.disable=1 deferred_probe_timeout=0 "
             "sysctl.vm.compaction_proactiveness=0 initcall_blacklist=regulator_init_complete")
TRACER = ("--trace", "ksys_readahead", "--count")
WATCHED = ("ksys_readahead", "update_process_times")
# For the frees that a command leaves to RCU.
SETTLING_SECONDS = 12
# From vmm's word that it waits until past its patience with a hung guest.
FURTHER_SECONDS = 25
# Registers of the interrupt controller of QEMU's arm64 machine.
GIC_ENABLE, GIC_DISABLE, TIMER_BIT = 0x8000100, 0x8000180, 1 << 27


def attach_and_wait(guest):
    vmm = guest.attach(*TRACER, wait=False)
    vmm.err.expect("^vmm: waiting for the idle guest's next timer tick")
    return vmm


def assert_traces(guest, vmm):
    vmm.wait_for_tracing()
    guest.workload("calls --count 7 --cpu 0")
    (summary,) = rig.of_type(vmm.finish(), "summary")
    assert summary["hits"] == 7 and summary["complete"]
    guest.assert_clean_log()


@rig.on_kernels("arm64-bookworm")
def test_a_guest_that_sleeps_for_long_is_traced_when_it_wakes(kernel):
    with rig.PlainGuest(kernel, append=NO_TIMERS) as guest:
        time.sleep(SETTLING_SECONDS)
        vmm = attach_and_wait(guest)
        time.sleep(FURTHER_SECONDS)
        assert vmm.status is None and "tracing" not in vmm.stderr
        guest.out("sleep 0.1")
        assert_traces(guest, vmm)


@pytest.mark.long
@rig.on_kernels("arm64-bookworm")
def test_a_guest_whose_timer_is_dead_is_left_as_it_was(kernel):
    """The guest's watchdogs are off, since they would report the dead timer itself."""
    append = f"{NO_WATCHDOGS} rcupdate.rcu_cpu_stall_suppress=1"
    with rig.PlainGuest(kernel, cpus=1, append=append) as guest:
        original = code_of(guest, *WATCHED, size=256)
        guest.out(f"devmem {GIC_DISABLE:#x} 32 {TIMER_BIT}")
        assert attach_and_wait(guest).stop() == 0
        assert code_of(guest, *WATCHED, size=256) == original
        vmm = attach_and_wait(guest)
        assert vmm.wait() == 1 and "idle for 150 s without a timer tick" in vmm.stderr
        assert code_of(guest, *WATCHED, size=256) == original
        guest.out(f"devmem {GIC_ENABLE:#x} 32 {TIMER_BIT}")
        assert_traces(guest, guest.attach(*TRACER))

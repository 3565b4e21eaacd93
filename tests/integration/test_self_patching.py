"""An x86-64 guest that patches code which its other vCPU runs, on the machine's own QEMU.

QEMU before 8.1 lets about one such patch in 300 end in "Oops: int3", unless vmm prevents it.
"""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import rig
from rig.tracing import EXACT, traced

pytestmark = rig.on_kernels("x86_64-trixie")

SCHEDULE = "taskset 2 sh -c 'while :; do true | cat; done' & true"
HOT = ["tp:sched_switch", "tp:sched_wak*", "tp:sys_e*", "tp:kmem_cache_*", "tp:mm_page_*"]


def test_a_launched_guest_survives_its_own_static_keys(kernel):
    with rig.LaunchedGuest(kernel) as guest:
        guest.out(SCHEDULE)
        guest.out("taskset 1 sh -c 'for i in $(seq 1 500); do echo $((i % 2)) "
                  ">/proc/sys/kernel/sched_schedstats || exit; done'")
        guest.assert_clean_log()


@pytest.fixture(scope="module")
def guest(kernel):
    """The second CPU starts late, because the boot has such patches too."""
    with rig.RestoredGuest(kernel, env={}, append="maxcpus=1") as guest:
        guest.out(f"echo 1 >/sys/devices/system/cpu/cpu1/online && {{ {SCHEDULE}; }}")
        yield guest
        guest.assert_clean_log()


@pytest.mark.parametrize("rounds", [3, pytest.param(20, marks=pytest.mark.long)])
def test_an_attached_guest_survives_our_tracepoints(guest, rounds):
    with guest.attach(*EXACT, socket=True) as vmm:
        for _ in range(rounds):
            with traced(vmm, *HOT, count=True) as tracer:
                guest.out("true")
            assert tracer.summary["complete"] and len(tracer.of("count")) >= 5
        assert vmm.stop() == 0
    assert guest.monitor.state() == "running"


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["kill", "stop"])
def test_both_vcpus_run_on_if_vmm_is_struck_while_it_adds_probes(guest, blow):
    """These tracepoints are idle, so the guest can finish one safely without vmm."""
    seen = len(guest.monitor.received)
    with guest.attach("--trace", "tp:*irq_matrix*", "--trace", "tp:xdp*", wait=False) as vmm:
        guest.monitor.wait_for(
            lambda: len(guest.monitor.received) > seen + 4 or vmm.status is not None, "pauses")
        time.sleep(0.1)
        vmm.send_signal(blow)
        assert len(guest.workload("calls --count 10")) == 2
        if blow == signal.SIGSTOP:
            vmm.send_signal(signal.SIGCONT)
            vmm.wait_for_tracing()
            assert vmm.stop() == 0
    assert rig.run("--qmp", guest.qmp, "--cleanup").status == 0


def test_a_pause_by_the_owner_during_the_turns_lasts(guest):
    """QEMU ignores a request in the pause before or after the turns, so it may be repeated."""
    def is_held():
        guest.monitor.call("stop")
        time.sleep(0.1)
        return all(guest.monitor.state() == "paused" and not time.sleep(0.01) for _ in range(30))

    with guest.attach("--trace", "tp:sched_process_exec", "--count", socket=True) as vmm, \
            ThreadPoolExecutor() as pool:
        client = vmm.client()
        attach = pool.submit(client.call, "tracer.attach", functions=["tp:x*"], count=True)
        rig.wait_until(is_held, "a pause that lasts")
        guest.monitor.call("cont")
        tracer = attach.result()
        rig.wait_until(lambda: not any(each["muted"] for each in client.call("tracer.list")),
                       "the rest of the probes")
        assert client.call("tracer.detach", id=tracer["id"])["lost"] == 0
        assert vmm.stop() == 0
    assert guest.monitor.state() == "running"

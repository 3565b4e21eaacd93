"""A QEMU with one QMP socket, which its manager connects to anew for each command, like Proxmox."""

import contextlib
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import rig
from rig.inspection import pauses_of
from rig.tracing import EXACT, code_of

pytestmark = rig.on_kernels("x86_64-trixie", long=rig.ONE_PER_CPU)

PROBE = "ksys_readahead"


@pytest.fixture(scope="module")
def guest(kernel):
    """The rig's own monitor only watches. For riscv64, QEMU 7.2 would exit at a power-off."""
    env = rig.qemu10() if kernel.arch == "riscv64" else None
    with rig.RestoredGuest(kernel, memory="256M", qemu=["-no-shutdown"], env=env) as started:
        yield started


def seat(guest):
    def connect():
        with contextlib.suppress(BlockingIOError):
            return rig.Monitor(guest.qmp)

    return rig.wait_until(connect, "room in the socket's backlog")


def manage(guest, command, arguments=None):
    """Proxmox gives up at a reply that is not to its own request."""
    with seat(guest) as monitor:
        result = monitor.call(command, arguments)
    assert [each["id"] for each in monitor.received if "id" in each] == [1, 2]
    assert not [each for each in monitor.received if "return" in each and "id" not in each]
    return result


def is_answered_in_time(guest):
    """That a second is enough is the promise, so it is the deadline."""
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(1)
        client.connect(str(guest.qmp))
        return client.recv(4096).startswith(b'{"QMP"')


def end_of(vmm):
    vmm.wait()
    return vmm.events()[-1]["reason"], vmm.status


def test_the_manager_is_served_and_no_call_is_missed(guest):
    with guest.attach("--trace", PROBE, "--ret", *EXACT) as vmm, ThreadPoolExecutor() as pool:
        assert is_answered_in_time(guest)
        with pauses_of(guest) as pauses:
            calls = pool.submit(lambda: [guest.workload("calls --count 100") for _ in range(10)])
            served = 0
            while served < 20 or not calls.done():
                assert manage(guest, "query-status")["running"]
                served += 1
        calls.result()
        assert vmm.stop() == 0, vmm.stderr
        assert len(rig.of_type(vmm.events(), "return")) == 2000 and not pauses


def test_attaching_and_leaving_work_between_its_commands(guest):
    before = code_of(guest, PROBE)
    with guest.attach("--trace", PROBE, "--duration", "100ms", wait=False) as vmm:
        while vmm.status is None:
            manage(guest, "query-status")
        assert end_of(vmm) == ("duration", 0)
    assert code_of(guest, PROBE) == before


def test_a_stopped_vmm_gives_way(guest):
    with guest.attach("--trace", PROBE, "--count") as vmm:
        vmm.send_signal(signal.SIGSTOP)
        assert is_answered_in_time(guest) and is_answered_in_time(guest)
        vmm.send_signal(signal.SIGCONT)
        assert vmm.stop() == 0, vmm.stderr


def test_another_vmm_reads_through_the_same_socket(guest):
    with guest.attach("--trace", PROBE, "--count") as vmm:
        listed = rig.run("--qmp", guest.qmp, "--stacks")
        assert listed.status == 0 and "kthreadd" in listed.stdout, listed.stderr
        assert vmm.stop() == 0


def test_its_pause_is_noticed_and_lasts(guest):
    with guest.attach("--trace", PROBE, "--count", socket=True) as vmm:
        client = vmm.client()
        for command, state in ("stop", "paused"), ("cont", "running"):
            manage(guest, command)
            rig.wait_until(lambda: client.call("status")["state"] == state, f"the state {state}")
            client.call("tracer.attach", functions=["ksys_write"], count=True)
            assert guest.monitor.state() == state
        assert vmm.stop() == 0


def test_a_client_that_stays_is_named_and_waited_for(guest):
    before = code_of(guest, PROBE)
    with guest.attach("--trace", PROBE, "--count", *EXACT) as vmm:
        with seat(guest):
            vmm.err.expect("another client keeps QEMU's monitor")
            guest.workload("calls --count 7 --cpu 0")
            vmm.send_signal(signal.SIGINT)
            time.sleep(0.2)
        assert vmm.wait() == 0, vmm.stderr
        assert rig.of_type(vmm.events(), "count")[0]["count"] == 7
    assert code_of(guest, PROBE) == before


def test_its_migration_is_noticed(guest):
    before = code_of(guest, PROBE)
    manage(guest, "migrate-set-parameters", {"max-bandwidth": 4096})
    with guest.attach("--trace", PROBE) as vmm:
        manage(guest, "migrate", {"uri": "exec:cat >/dev/null"})
        assert end_of(vmm) == ("migration", 0)
    assert manage(guest, "query-migrate")["status"] in ("setup", "active")
    assert code_of(guest, PROBE) == before
    manage(guest, "migrate_cancel")
    rig.wait_until(lambda: manage(guest, "query-migrate")["status"] == "cancelled", "its end")
    guest.assert_clean_log()


def test_its_reset_is_noticed(guest):
    """The guest is stopped, so that its RAM stays as it was and only the vCPUs show the reset."""
    start = guest.send("")
    with guest.attach("--trace", PROBE, "--on-reboot", "exit") as vmm:
        with seat(guest) as monitor:
            monitor.call("stop")
            monitor.call("system_reset")
            rig.wait_until(lambda: monitor.state() == "prelaunch", "the reset")
        assert end_of(vmm) == ("reboot", 0)
    manage(guest, "cont")
    guest.wait_for_shell(start)


def test_a_shutdown_in_its_turn_is_noticed(guest):
    """This one is last, since it uses the guest up."""
    with guest.attach("--trace", PROBE) as vmm:
        with seat(guest) as monitor:
            guest.send("poweroff -f")
            rig.wait_until(lambda: monitor.state() == "shutdown", "the shutdown")
        assert end_of(vmm) == ("poweroff", 0)

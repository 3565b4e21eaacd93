"""A libvirt domain under lockd. The host's table of locks shows whether it holds its lease."""

import contextlib
import os
import signal
import time

import pytest

import rig
from rig.killing import kill_all
from rig.libvirt import LibvirtGuest
from rig.machine import Machine, failure_of
from rig.tracing import EXACT

pytestmark = rig.on_kernels("arm64-trixie", long=["x86_64-bookworm"])


@pytest.fixture(scope="module")
def guest(kernel):
    with LibvirtGuest(kernel, leases=True) as started:
        assert started.holds_lease()
        yield started


def flags(guest):
    return "--domain", guest.name, "--connect", guest.daemon.uri


def open_machine(guest, **config):
    return Machine(domain=guest.name, connect=guest.daemon.uri, **config)


def qemu_runs(guest):
    return "running" in guest.virsh("qemu-monitor-command", "--hmp", "info status")


def devices(guest):
    return guest.virsh("qemu-monitor-command", "--hmp", "info chardev")


def assert_runs_with_lease(guest):
    """A pause may be under way. A lease that is lost to a running guest does not come back."""
    rig.wait_until(lambda: qemu_runs(guest) and guest.holds_lease(), "it to run with its lease", 30)
    rig.wait_until(lambda: "exotrace-pause" not in devices(guest), "our devices to go", 30)


def test_listings_do_not_stop_the_domain(guest):
    """A STOP event is what flushes the disks, and what libvirt reports as a suspension."""
    command = ["virsh", "-c", guest.daemon.uri, "qemu-monitor-event", "--loop"]
    with rig.Process("stdbuf", "-oL", *command) as witness:
        def stops_until_now():
            seen = len(witness.stdout)
            rig.wait_until(lambda: guest.virsh("qemu-monitor-command", "system_powerdown") and
                           "POWERDOWN" in witness.stdout[seen:], "the witness")
            return witness.stdout.count("event STOP")

        assert stops_until_now() == 0
        for listing in ["--ps"], ["--dmesg"], ["--lsmod"], ["--list", "vfs_read"]:
            done = rig.run(*flags(guest), *listing)
            assert done.status == 0 and done.stdout, done.stderr
        assert stops_until_now() == 0 and guest.holds_lease()
        assert rig.run(*flags(guest), "--stacks").status == 0
        assert stops_until_now() > 0 and guest.holds_lease()


def test_a_traced_domain_holds_its_lease(guest):
    with rig.Vmm(*flags(guest), "--trace", "ksys_readahead", "--count", *EXACT, socket=True) as vmm:
        vmm.wait_for_tracing()
        assert_runs_with_lease(guest)
        guest.workload("calls --count 50 --cpu 0")
        client = vmm.client()
        client.call("vm.pause")
        assert not qemu_runs(guest)
        assert rig.run(*flags(guest), "--lsmod").status == 0 and not qemu_runs(guest)
        client.call("vm.resume")
        assert_runs_with_lease(guest)
        assert vmm.stop() == 0
        assert rig.of_type(vmm.events(), "count")[0]["count"] == 50
    assert_runs_with_lease(guest)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["kill", "stop"])
def test_it_gets_it_back_when_vmm_is_struck_in_a_pause(guest, blow):
    with open_machine(guest) as machine:
        machine.call("pause")
        machine.send_signal(blow)
        assert_runs_with_lease(guest)
        if blow == signal.SIGSTOP:
            guest.virsh("suspend")
            machine.send_signal(signal.SIGCONT)
            machine.call("resume")
            assert not qemu_runs(guest)
            guest.virsh("resume")


def test_it_gets_it_back_when_the_keeper_is_killed_in_a_pause(guest):
    with open_machine(guest) as machine:
        machine.call("pause")
        os.kill(machine.child("exotrace-gdb"), signal.SIGKILL)
        assert "exotrace-gdb" in str(failure_of(machine.call, "resume"))
    assert_runs_with_lease(guest)


def kill_both_in_a_pause(guest):
    with open_machine(guest) as machine:
        machine.call("pause")
        kill_all(machine)
    rig.wait_until(lambda: "exotrace-pause:" not in devices(guest), "the stub to go")
    assert not qemu_runs(guest)


def test_after_a_kill_of_both_it_waits_for_the_next_vmm(guest):
    kill_both_in_a_pause(guest)
    assert rig.run(*flags(guest), "--cleanup").status == 0
    assert_runs_with_lease(guest)


def test_a_later_pause_of_the_owners_lasts(guest):
    kill_both_in_a_pause(guest)
    guest.virsh("resume")
    guest.virsh("suspend")
    assert rig.run(*flags(guest), "--stacks").status == 0
    assert not qemu_runs(guest)
    guest.virsh("resume")
    assert_runs_with_lease(guest)


def test_a_pause_of_the_owners_outlasts_our_hold_and_our_death(guest):
    with open_machine(guest) as machine:
        machine.call("hold", 1)
        machine.send_signal(signal.SIGSTOP)
        guest.virsh("resume")
        guest.virsh("suspend")
        machine.stop(signal.SIGKILL)
    assert not qemu_runs(guest)
    guest.virsh("resume")
    assert_runs_with_lease(guest)


def test_turns_are_refused(guest):
    """Only QEMU can run one vCPU alone."""
    with open_machine(guest) as machine:
        machine.call("pause")
        assert "without its disk leases" in str(failure_of(machine.call, "turns"))
        machine.call("resume")
        assert_runs_with_lease(guest)


@contextlib.contextmanager
def stuck_dump(guest):
    """A live dump is a migration into a file. This one lasts, since nobody reads the pipe."""
    pipe = guest.daemon.folder / "dump"
    os.mkfifo(pipe)
    pipe.chmod(0o666)
    with open(pipe, "rb", opener=lambda path, mode: os.open(path, os.O_RDWR)):
        dump = rig.Process("virsh", "-c", guest.daemon.uri, "dump", "--live", guest.name, pipe)
        rig.wait_until(lambda: "active" in guest.virsh("qemu-monitor-command", "query-migrate"),
                       "the dump to begin")
        yield
    dump.wait()
    pipe.unlink(missing_ok=True)


def test_it_is_not_paused_while_libvirt_could_not_resume_it(guest):
    with rig.Vmm(*flags(guest), "--trace", "ksys_readahead", "--count") as vmm:
        vmm.wait_for_tracing()
        guest.workload("calls --count 1")
        assert_runs_with_lease(guest)
        with stuck_dump(guest):
            assert vmm.wait() == 1
            assert "--cleanup" in vmm.stderr and "cannot take them again" in vmm.stderr
            assert_runs_with_lease(guest)
    done = rig.run(*flags(guest), "--cleanup")
    assert done.status == 0 and "restored" in done.stderr
    assert_runs_with_lease(guest)
    guest.assert_clean_log()


@pytest.mark.parametrize("killed", [False, True], ids=["alive", "killed"])
def test_it_runs_on_after_a_job_that_began_in_our_pause(guest, killed):
    with open_machine(guest) as machine:
        machine.call("hold", 1)
        with stuck_dump(guest):
            assert "when that ends" in str(failure_of(machine.call, "hold", 0))
            if killed:
                machine.send_signal(signal.SIGKILL)
            time.sleep(4)
            assert not qemu_runs(guest)
        assert_runs_with_lease(guest)

"""--domain, against a real libvirtd."""

import signal

import pytest

import rig
from rig.killing import kill_all
from rig.libvirt import LibvirtGuest
from rig.machine import Machine, check_text_writes_are_seen, failure_of

pytestmark = rig.on_kernels("arm64-trixie", long=["x86_64-bookworm"])


@pytest.fixture(scope="module")
def guest(kernel):
    with LibvirtGuest(kernel) as started:
        yield started


def open_machine(guest, **config):
    return Machine(**{"domain": guest.name, "connect": guest.daemon.uri, **config})


def wait_for_state(guest, state):
    rig.wait_until(lambda: guest.virsh("domstate") == state, f"the domain to be {state}")


def test_text_is_patched(guest):
    machine = open_machine(guest)
    machine.call("find_kernel")
    check_text_writes_are_seen(guest, machine, machine.call("symbol", "ksys_readahead")[1])
    assert not machine.call("status")["held"]
    machine.finish()
    wait_for_state(guest, "running")
    assert "/exo." not in guest.virsh("qemu-monitor-command", "--hmp", "info chardev")


def test_tracepoints_come_and_go(guest):
    with rig.Vmm("--domain", guest.name, "--connect", guest.daemon.uri,
                 "--trace", "tp:sched_process_e*", "--count") as vmm:
        vmm.wait_for_tracing()
        guest.workload("sleep --ms 1")
        assert vmm.stop() == 0
        assert rig.of_type(vmm.events(), "count", key={"fn": "tp:sched_process_exec"}, count=1)
    wait_for_state(guest, "running")


def test_vmm_counts_exactly_and_leaves_the_original_bytes(guest):
    address = guest.out("grep -m1 ' ksys_readahead$' /proc/kallsyms").split()[0]

    def code():
        return guest.virsh("qemu-monitor-command", "--hmp", f"x /24xb 0x{address} - 8")

    original = code()
    with rig.Vmm("--domain", guest.name, "--connect", guest.daemon.uri, "--max-overhead", 100,
                 "--trace", "ksys_readahead", "--count") as vmm:
        vmm.wait_for_tracing()
        assert code() != original
        workers = guest.workload("calls --count 5000")
        assert vmm.stop() == 0
        assert rig.of_type(vmm.events(), "count")[0]["count"] == 5000 * len(workers)
    assert code() == original
    wait_for_state(guest, "running")
    assert "custom monitor" in guest.virsh("dominfo")
    guest.assert_clean_log()


def test_a_suspended_domain_stays_suspended(guest):
    machine = open_machine(guest, domain=guest.virsh("domuuid"))
    guest.virsh("suspend")
    machine.wait_for_status(held=True)
    assert machine.registers()[0]["page_root"]
    assert guest.virsh("domstate") == "paused"
    guest.virsh("resume")
    machine.wait_for_status(held=False)


def test_one_vmm_traces_and_others_may_read(guest):
    first = open_machine(guest, holder="socket /run/first.sock")
    assert "socket /run/first.sock" in str(failure_of(open_machine, guest))
    assert open_machine(guest, read_only=1).registers()[0]["page_root"]
    first.call("pause")
    first.stop(signal.SIGKILL)
    wait_for_state(guest, "running")
    assert open_machine(guest).registers()[0]["page_root"]
    assert guest.out("echo alive") == "alive"
    assert "/exo." not in guest.virsh("qemu-monitor-command", "--hmp", "info chardev")


def test_a_kill_of_both_processes_leaves_the_domain_running(guest):
    machine = open_machine(guest, domain=guest.virsh("domid"))
    machine.call("pause")
    wait_for_state(guest, "paused")
    kill_all(machine)
    wait_for_state(guest, "running")
    assert "/exo." not in guest.virsh("qemu-monitor-command", "--hmp", "info chardev")


def test_a_live_dump_counts_as_a_migration(guest):
    machine = open_machine(guest)
    guest.virsh("dump", "--live", "/dev/null")
    machine.wait_for_status(migrating=True)
    machine.registers()
    machine.finish()
    wait_for_state(guest, "running")


def test_mistakes_are_explained(guest):
    assert "has no domain 'web2'" in str(failure_of(open_machine, guest, domain="web2"))
    assert "has no domain '77'" in str(failure_of(open_machine, guest, domain="77"))
    assert "cannot connect to libvirt" in str(
        failure_of(open_machine, guest, connect=guest.daemon.uri + "-none"))
    assert "names a host" in str(
        failure_of(open_machine, guest, connect=guest.daemon.uri.replace("///", "//localhost/")))


@pytest.mark.long
def test_leaving_after_a_pause_does_not_jam_the_daemons_events(guest):
    """An event that meets the leaving of the last listener jams them: one round in a hundred."""
    for _ in range(300):
        machine = open_machine(guest)
        machine.registers()
        machine.finish()
        with rig.Process("virsh", "-c", guest.daemon.uri, "event", guest.name,
                         "lifecycle") as listener:
            def has_heard():
                guest.daemon.virsh(f"suspend {guest.name}; resume {guest.name}")
                return listener.status == 0
            rig.wait_until(has_heard, "an event for another client")


@pytest.mark.long
def test_events_are_heard_after_another_listener_has_jammed_them(guest):
    """A look at whether it has would clear the jam, so there are many rounds."""
    for microseconds in range(0, 3000, 5):
        assert rig.run(guest.daemon.uri, guest.name, microseconds,
                       program=rig.BUILD / "programs/hasty_listener").status == 0
        machine = open_machine(guest)
        guest.virsh("suspend")
        machine.wait_for_status(held=True)
        guest.virsh("resume")
        machine.wait_for_status(held=False)
        machine.finish()


def test_a_reset_and_the_end_are_noticed(guest):
    """This one is last, since it uses the guest up. A PC's BIOS adds resets of its own."""
    machine = open_machine(guest)
    guest.virsh("reset")
    resets = rig.wait_until(lambda: machine.call("status")["resets"], "the reset")
    assert resets == 1 or guest.kernel.arch == "x86_64"
    machine.wait_for_status(state="alive")
    guest.virsh("destroy")
    machine.wait_for_status(state="lost")
    machine.finish()
    assert "is not running" in str(failure_of(open_machine, guest))

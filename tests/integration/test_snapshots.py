"""A guest that its owner reverts to a snapshot while we trace it."""

import signal
import subprocess
import time

import pytest

import rig
from rig.tracing import EXACT

RAM, SIZE = 0x4000_0000, 256 << 20
FLAGS = ("--trace", "ksys_readahead", "--via", "hypercall", "--trace", "ksys_write", *EXACT)


def ram_of(guest):
    guest.monitor.call("pmemsave", val=RAM, size=SIZE, filename=str(guest.folder / "ram"))
    return (guest.folder / "ram").read_bytes()


def differing_pages(first, second):
    return [hex(RAM + at) for at in range(0, SIZE, 4096)
            if first[at:at + 4096] != second[at:at + 4096]]


@pytest.fixture(scope="module")
def guest(kernel, tmp_path_factory):
    """`saved` is its RAM in the snapshot. The rig's raw disk could not take one."""
    disk = tmp_path_factory.mktemp("snapshots") / "disk"
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", disk, "1M"], check=True)
    with rig.PlainGuest(kernel, memory=f"{SIZE >> 20}M",
                        qemu=["-drive", f"if=none,file={disk}"]) as started:
        started.monitor.human("drive_del disk0")
        started.monitor.call("stop")
        assert started.monitor.human("savevm before") == ""
        started.saved = ram_of(started)
        started.monitor.call("cont")
        yield started


def test_nothing_is_written_while_the_guest_is_stopped(guest):
    """It could be reverted at any moment, without an event."""
    with guest.attach(*FLAGS, socket=True) as vmm:
        guest.workload("calls --count 20")
        guest.monitor.call("stop")
        client = vmm.client()
        rig.wait_until(lambda: client.call("status")["state"] == "paused", "vmm to notice")
        client.call("status")
        before = ram_of(guest)
        time.sleep(0.3)
        changed = differing_pages(before, ram_of(guest))
        guest.monitor.call("cont")
        guest.workload("calls --count 20")
        assert vmm.stop() == 0
        assert len(rig.of_type(vmm.events(), "entry", fn="ksys_readahead")) == 80
    assert not changed


@pytest.mark.parametrize("asleep", [False, True], ids=["watching", "asleep"])
def test_a_reverted_guest_gets_no_write(guest, asleep):
    with guest.attach(*FLAGS, "--on-reboot", "exit") as vmm:
        guest.workload("calls --count 20")
        if asleep:
            vmm.send_signal(signal.SIGSTOP)
        guest.monitor.call("stop")
        assert guest.monitor.human("loadvm before") == ""
        vmm.send_signal(signal.SIGCONT)
        assert vmm.wait() == 0, vmm.stderr
    changed = differing_pages(guest.saved, ram_of(guest))
    guest.monitor.call("cont")
    assert not changed
    guest.assert_clean_log()

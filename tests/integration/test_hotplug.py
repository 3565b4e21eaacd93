"""RAM and vCPUs that come and go during a trace."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import rig
from rig.machine import Machine, failure_of
from rig.tracing import EXACT, code_of, traced

# Later kernels take a hotplugged vCPU only from a hypervisor that they know, and not an emulator.
pytestmark = rig.on_kernels("x86_64-bookworm")

SLOTS = "256M,slots=4,maxmem=8G"
DIMM = 256 << 20
WATCHED = ("do_sys_openat2", "ksys_readahead", "do_init_module", "machine_restart")
POLICY = "/sys/devices/system/memory/auto_online_blocks"


def total_memory(guest):
    return int(guest.out("grep MemTotal /proc/meminfo").split()[1]) << 10


def wait_for_memory(guest, size):
    rig.wait_until(lambda: total_memory(guest) == size, f"the guest to have {size} bytes")


def plug_dimm(guest, monitor, name, backend, zone):
    """Linux allocates from its highest zone first, which this DIMM is in."""
    before = total_memory(guest)
    guest.out(f"echo online_{zone} >{POLICY}")
    monitor.call("object-add", {"qom-type": backend, "id": f"{name}-ram", "size": DIMM})
    monitor.call("device_add", {"driver": "pc-dimm", "id": name, "memdev": f"{name}-ram"})
    wait_for_memory(guest, before + DIMM)


def unplug(monitor, name, part=""):
    """A manager waits for this event, which a reference that is left to the device holds back."""
    def is_gone():
        return any(message.get("event") == "DEVICE_DELETED" and
                   message["data"]["path"] == f"/machine/peripheral/{name}{part}"
                   for message in monitor.received[seen:])

    seen = len(monitor.received)
    monitor.call("device_del", {"id": name})
    monitor.wait_for(is_gone, f"DEVICE_DELETED of {name}")


def unplug_vcpu(monitor, name):
    """QEMU never frees an emulated vCPU itself."""
    unplug(monitor, name, "/lapic")


def assert_opens_are_seen(guest, tracer, name):
    """The name is in the memory of a new process."""
    guest.workload("open " + " ".join([f"/none/{name}"] * 50))
    tracer.expected = [*getattr(tracer, "expected", ()), *[f"/none/{name}"] * 50]


def opens(vmm):
    return traced(vmm, "do_sys_openat2", when='filename ~ "/none/*"', show=["filename"])


def assert_all_were_seen(tracer):
    assert [entry["show"]["filename"] for entry in tracer.of("entry")] == tracer.expected
    assert tracer.summary["complete"]


def shared_files(process):
    """The files of QEMU's that vmm and exotrace-gdb keep mapped."""
    return {line.split()[4] for pid in process.family()
            if Path(f"/proc/{pid}/comm").read_text().strip() in ("vmm", "exotrace-gdb")
            for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
            if "memory-backend-memfd" in line}


def follow_dimms(guest, monitor, vmm):
    files = shared_files(vmm)
    with opens(vmm) as tracer:
        size = total_memory(guest)
        plug_dimm(guest, monitor, "passing", "memory-backend-memfd", "movable")
        assert_opens_are_seen(guest, tracer, "shared")
        assert len(shared_files(vmm) - files) == 1
        unplug(monitor, "passing")
        wait_for_memory(guest, size)
        monitor.call("object-del", {"id": "passing-ram"})
        rig.wait_until(lambda: shared_files(vmm) == files, "the host to get its memory back")
        plug_dimm(guest, monitor, "lasting", "memory-backend-ram", "kernel")
        assert_opens_are_seen(guest, tracer, "private")
    assert_all_were_seen(tracer)
    with traced(vmm, "loop:lo_ioctl", count=True) as tracer:
        guest.out("modprobe loop; dd if=/dev/zero of=/tmp/file count=64 status=none; "
                  "losetup /dev/loop3 /tmp/file && losetup -d /dev/loop3")
    assert tracer.summary["hits"] >= 2


def follow_vcpus(guest, monitor, vmm):
    def vcpus():
        """Arming takes a pause, in which every vCPU is looked at."""
        with traced(vmm, "ksys_write", count=True) as tracer:
            return tracer.client.call("status")["cpus"]

    slot = next(slot for slot in monitor.call("query-hotpluggable-cpus") if "qom-path" not in slot)
    before = vcpus()
    with traced(vmm, "ksys_readahead") as tracer:
        monitor.call("device_add", {"driver": slot["type"], "id": "late", **slot["props"]})
        online = f"/sys/devices/system/cpu/cpu{before}/online"
        guest.out(f"until [ -e {online} ]; do sleep 0.05; done; echo 1 >{online}")
        guest.workload(f"calls --count 30 --cpu {before}")
        assert vcpus() == before + 1
        unplug_vcpu(monitor, "late")
        assert vcpus() == before
    assert len(tracer.of("entry", cpu=before)) == 30 and tracer.summary["complete"]


@pytest.fixture(scope="module")
def guest(kernel):
    """QEMU's emulator aborts when it has made more vCPUs than `maxcpus`, unplugged ones too."""
    with rig.RestoredGuest(kernel, machine="pc", memory=SLOTS, append="possible_cpus=4",
                           qemu=["-smp", "2,maxcpus=4"]) as started:
        yield started


def test_an_attached_guest_gets_ram_and_a_vcpu(guest):
    before = code_of(guest, *WATCHED)
    with guest.attach(*EXACT, "--trace", "ksys_readahead", "--count", socket=True) as vmm:
        follow_dimms(guest, guest.monitor, vmm)
        follow_vcpus(guest, guest.monitor, vmm)
        assert vmm.stop() == 0, vmm.stderr
    assert code_of(guest, *WATCHED) == before
    guest.assert_clean_log()


def test_a_device_that_was_there_at_a_look_can_go(guest):
    guest.monitor.call("device_add", {"driver": "virtio-rng-pci", "id": "dice", "addr": "10"})
    # It is in sysfs before its BARs have addresses, and in /proc only after.
    guest.out("until [ -e /proc/bus/pci/00/10.0 ]; do sleep 0.05; done; "
              "echo 1 >/sys/bus/pci/devices/0000:00:10.0/enable")
    assert "virtio-pci-common" in guest.monitor.human("info mtree").split("memory-region:")[0]
    assert rig.run("--qmp", guest.qmp, "--ps").status == 0
    unplug(guest.monitor, "dice")


def test_a_vcpu_that_was_there_at_the_attach_can_go(guest):
    slot = next(slot for slot in guest.monitor.call("query-hotpluggable-cpus")
                if "qom-path" not in slot)
    guest.monitor.call("device_add", {"driver": slot["type"], "id": "early", **slot["props"]})
    guest.out("until ls -d /sys/devices/system/cpu/cpu[23]; do sleep 0.05; done")
    before = code_of(guest, *WATCHED)
    with guest.attach("--trace", "ksys_readahead", "--count") as vmm:
        unplug_vcpu(guest.monitor, "early")
        assert vmm.stop() == 0, vmm.stderr
    assert code_of(guest, *WATCHED) == before


def test_a_restore_that_fails_says_so(guest):
    before = code_of(guest, *WATCHED)
    with guest.attach("--trace", "ksys_readahead", "--count") as vmm:
        (keeper,) = set(vmm.family()) - {vmm.pid}
        os.kill(keeper, signal.SIGKILL)
        assert vmm.stop() == 1
        assert "cannot restore the guest" in vmm.stderr and "--cleanup" in vmm.stderr
    assert code_of(guest, *WATCHED) != before
    assert rig.run("--qmp", guest.qmp, "--cleanup").status == 0
    assert code_of(guest, *WATCHED) == before


def test_a_restore_that_needs_a_paused_guest_to_run_says_so(guest):
    with guest.attach("--trace", "tp:sched_process_exit", "--count") as vmm:
        guest.monitor.call("stop")
        try:
            assert vmm.stop() == 1
        finally:
            guest.monitor.call("cont")
        assert "cannot restore the guest" in vmm.stderr and "is paused" in vmm.stderr
    assert rig.run("--qmp", guest.qmp, "--cleanup").status == 0


@pytest.mark.parametrize("backend", ["memory-backend-ram", "memory-backend-memfd"])
def test_virtio_mem_is_reached(guest, backend):
    """The guest has no driver for it, so all of it is the test's."""
    name = backend.split("-")[-1]
    machine = Machine(qmp=guest.qmp)
    guest.monitor.call("object-add", {"qom-type": backend, "id": f"v{name}", "size": DIMM})
    guest.monitor.call("device_add", {"driver": "virtio-mem-pci", "id": name, "memdev": f"v{name}"})
    (address,) = [device["data"]["memaddr"] for device in guest.monitor.call("query-memory-devices")
                  if device["data"]["id"] == name]
    machine.patch(address, b"text")
    assert guest.monitor.read(address, 4, physical=True) == b"text"
    assert "not in RAM" in str(failure_of(machine.read, address + DIMM, 4))


@pytest.mark.long
def test_a_launched_guest_gets_ram_and_a_vcpu(kernel):
    folder = rig.process.short_folder()
    qemu = ["-m", SLOTS, "-smp", "2,maxcpus=4", "-qmp", f"unix:{folder}/qmp,server=on,wait=off"]
    with rig.LaunchedGuest(kernel, socket=True, append="possible_cpus=4", env=rig.qemu10(),
                           qemu=qemu) as guest:
        guest.wait_for_shell()
        monitor = rig.Monitor(folder / "qmp")
        follow_dimms(guest, monitor, guest.vmm)
        follow_vcpus(guest, monitor, guest.vmm)
        monitor.close()
        guest.finish()
    shutil.rmtree(folder)


@pytest.mark.long
def test_virtio_mem_grows_and_shrinks_under_a_real_system(kernel):
    port = ["-device", "pcie-root-port,id=socket,chassis=1"]
    with rig.debian_guest(memory="1G,maxmem=8G", qemu=port) as guest:
        monitor, size = guest.monitor, total_memory(guest)
        guest.out(f"echo online_movable >{POLICY}; modprobe virtio_mem")
        with guest.attach(*EXACT, socket=True) as vmm:
            with opens(vmm) as tracer:
                monitor.call("object-add", {"qom-type": "memory-backend-memfd", "id": "m",
                                            "size": 4 * DIMM})
                monitor.call("device_add", {"driver": "virtio-mem-pci", "id": "elastic",
                                            "memdev": "m", "bus": "socket"})
                for extra in DIMM, 0, 3 * DIMM:
                    monitor.call("qom-set", {"path": "elastic", "property": "requested-size",
                                             "value": extra})
                    wait_for_memory(guest, size + extra)
                    assert_opens_are_seen(guest, tracer, str(extra))
            assert vmm.stop() == 0
        assert_all_were_seen(tracer)

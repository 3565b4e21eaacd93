"""QEMU's dump of a guest that has crashed into kdump holds two kernels, and shows the second."""

import re

import pytest

import rig
from rig import dumps, inspection
from rig.debugger import Debugger

pytestmark = pytest.mark.long

# On entry to these, the stack and the kernel's note of the current task belong to different tasks.
MID_SWITCH = {"arm64": "cpu_switch_to", "x86_64": "__switch_to"}


def assert_shows_the_crash_kernel(guest, path, last=2):
    """The guest is stopped."""
    events = dumps.assert_dump_is_like_guest(guest, path)
    assert any(re.match("Kernel command line: .*nr_cpus=1", record["message"])
               for record in rig.of_type(events, "log"))
    for vcpu in range(last):
        (parked,) = rig.of_type(events, "stack", vcpu=vcpu)
        assert "tid" not in parked and not parked["stack"]
    return events


def assert_triage_shows_the_running_vcpu(guest):
    """Without KASLR, the first vCPU is parked on what is now CPU 0's stack."""
    (cpu,) = rig.of_type(inspection.lines_of(guest, "--triage"), "cpu")
    assert "do_idle" in cpu["stack"]


@rig.on_kernels("arm64-trixie", "x86_64-trixie")
@pytest.mark.parametrize("append", ["", "nokaslr"])
def test_the_crash_kernel_is_shown_whatever_its_vcpu_does(kernel, append, tmp_path):
    """It runs on the last vCPU, and calls that CPU 0. The others stay in the crashed kernel."""
    path = tmp_path / "dump"
    # kexec refuses a device tree whose seed the kernel has not used.
    qemu = ["-machine", "dtb-randomness=off"] if append and kernel.arch == "arm64" else []
    with rig.PlainGuest(kernel, append=f"{dumps.CRASH_KERNEL} {append}", memory="768M", cpus=3,
                        qemu=qemu) as guest:
        dumps.load_crash_kernel(guest, append)
        dumps.crash(guest, 2)
        assert_triage_shows_the_running_vcpu(guest)
        switch = MID_SWITCH[kernel.arch]
        # The first switch is from the idle task, the second from another.
        places = [int(guest.out(f"grep ' {name}$' /proc/kallsyms").split()[0], 16)
                  for name in ("default_idle_call", switch, "schedule", switch)]
        debugger = Debugger(guest)
        for place in places:
            debugger.run_to(place)
            assert_shows_the_crash_kernel(guest, path)
        guest.monitor.call("cont")
        inspection.stop_in_user_mode(guest, 1)
        events = assert_shows_the_crash_kernel(guest, path)
    assert [stack["cpu"] for stack in rig.of_type(events, "stack", vcpu=2, comm="sh")] == [0]


@rig.on_kernels("arm64-trixie")
def test_the_crash_kernel_is_found_in_the_second_cluster_of_vcpus(kernel, tmp_path):
    with rig.PlainGuest(kernel, append=dumps.CRASH_KERNEL, memory="768M", cpus=18,
                        machine="virt,gic-version=3") as guest:
        dumps.load_crash_kernel(guest)
        assert "CPU: 17 " in dumps.crash(guest, 17)
        inspection.stop_in_user_mode(guest, 1)
        events = assert_shows_the_crash_kernel(guest, tmp_path / "dump", last=17)
    assert [stack["cpu"] for stack in rig.of_type(events, "stack", vcpu=17, comm="sh")] == [0]

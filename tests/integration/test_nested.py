"""Guests that run VMs of their own, so that their vCPUs show the registers of those."""

import contextlib
import re

import pytest
from kvm_host import image

import rig
from rig.inspection import inspect
from rig.programs import put_program
from rig.tracing import EXACT, code_of

PROBE = "ksys_readahead"
WATCHED = (PROBE, "do_init_module", "machine_restart", "update_process_times")
# Where tests/programs/nested.c spins, in the monitor's dump of registers.
SPINNING = r"(?:IP=|PC=| pc +)(?:0*|ffffffff8100)7770\b"
# With a thread for each vCPU, QEMU can turn off the first one's nested paging: see tools/kvm_host.
HOSTS = {
    "x86_64": ("x86_64-trixie", {"cpu": "EPYC", "accel": "tcg,thread=single"}),
    "arm64": ("arm64-trixie", {"machine": "virt,virtualization=on,gic-version=3"}),
    "arm64-without-vhe": ("arm64-trixie", {"machine": "virt,virtualization=on,gic-version=3",
                                           "cpu": "cortex-a72"}),
    "riscv64": ("riscv64-trixie", {"cpu": "rv64,h=true"}),
}
QUICK = ("x86_64",)


def load_kvm(guest):
    """Where KVM is built in, there are no such modules."""
    modules = image.modules(guest.kernel.folder)
    for name in ("irqbypass", "kvm", "ccp", "kvm_amd"):
        if (modules / f"{name}.ko").exists():
            guest.put("/tmp/module", (modules / f"{name}.ko").read_bytes())
            guest.out("insmod /tmp/module")


@pytest.fixture(scope="module", params=[
    pytest.param(name, marks=() if name in QUICK else pytest.mark.long) for name in HOSTS])
def hosting_guest(request):
    name, options = HOSTS[request.param]
    # QEMU does not save the timer that a kernel at EL2 uses.
    start = rig.PlainGuest if request.param == "arm64" else rig.RestoredGuest
    with start(rig.Kernel(name), env=rig.qemu10(), **options) as guest:
        load_kvm(guest)
        put_program(guest, "nested")
        guest.runs_at_el2 = request.param == "arm64"
        yield guest


@pytest.fixture
def guest(hosting_guest):
    before = code_of(hosting_guest, *WATCHED, size=256)
    yield hosting_guest
    assert hosting_guest.monitor.state() == "running"
    assert code_of(hosting_guest, *WATCHED, size=256) == before
    hosting_guest.assert_clean_log()


def stop_in_nested_guests(guest):
    def caught():
        guest.monitor.call("stop")
        if len(re.findall(SPINNING, guest.monitor.human("info registers -a"))) == 2:
            return True
        guest.monitor.call("cont")
        return False

    rig.wait_until(caught, "both vCPUs in nested guests")


@contextlib.contextmanager
def nested_guests(guest):
    """One for each vCPU, which yields to anything else. Gives their pids."""
    pids = guest.out("taskset 1 nested & first=$!; taskset 2 nested paged & echo $first $!")
    try:
        stop_in_nested_guests(guest)
        guest.monitor.call("cont")
        yield {int(pid) for pid in pids.split()}
    finally:
        guest.monitor.call("cont")
        guest.out(f"kill {pids}; wait")


def assert_counted_to_the_end(guest, vmm, notices=()):
    workers = guest.workload("calls --count 100")
    assert vmm.stop() == 0, vmm.stderr
    events = vmm.events()
    assert [len(rig.of_type(events, "entry", tid=each["tid"])) for each in workers] == [100, 100]
    assert tuple(notice["kind"] for notice in rig.of_type(events, "notice")) == notices
    assert events[-1]["reason"] == "signal"


def test_attaching_while_they_run(guest):
    with nested_guests(guest):
        for flags in ((), ("--via", "hypercall", *EXACT)):
            with guest.attach("--trace", PROBE, *flags) as vmm:
                assert_counted_to_the_end(guest, vmm)


def test_detaching_after_they_have_started(guest):
    with guest.attach("--trace", PROBE) as vmm, nested_guests(guest):
        assert_counted_to_the_end(guest, vmm)


def test_listings(guest):
    with nested_guests(guest) as pids:
        assert pids <= {task["pid"] for task in inspect(guest, "--ps")}
        assert "Linux version" in str(inspect(guest, "--dmesg")[:2])


def test_a_guest_that_is_paused_with_every_vcpu_in_one(guest):
    with nested_guests(guest) as pids:
        stop_in_nested_guests(guest)
        if guest.kernel.arch != "x86_64" and not guest.runs_at_el2:
            refused = rig.run("--qmp", guest.qmp, "--ps")
            assert refused.status == 1 and "VM of the guest's own" in refused.stderr
            return
        stacks = inspect(guest, "--stacks")
        vcpus = [stack for stack in stacks if "vcpu" in stack]
        assert [(stack.get("nested"), stack["stack"]) for stack in vcpus] == [(True, [])] * 2
        assert pids <= {stack.get("tid") for stack in stacks}
        assert any("kthreadd" in stack["stack"] for stack in stacks)
        with guest.attach("--trace", PROBE) as vmm:
            guest.monitor.call("cont")
            rig.wait_until(lambda: guest.workload("calls --count 1") and
                           rig.of_type(vmm.events(), "entry"), "a traced call")
            assert_counted_to_the_end(guest, vmm, ("waiting",))


def test_what_a_reset_leaves_in_memory_is_not_taken_for_a_kernel(hosting_guest):
    """That memory still says that every CPU runs a nested guest. This ends the shared guest."""
    guest = hosting_guest
    guest.out("taskset 1 nested & taskset 2 nested & true")
    stop_in_nested_guests(guest)
    guest.monitor.call("system_reset")
    refused = rig.run("--qmp", guest.qmp, "--ps")
    # QEMU does not take a riscv64 vCPU out of its virtual mode at a reset.
    reason = "VM of the guest's own" if guest.kernel.arch == "riscv64" else "firmware"
    assert refused.status == 1 and reason in refused.stderr

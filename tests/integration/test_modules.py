"""Tracing modules that come and go. On arm64 they mostly lie out of the core's branch range."""

import pytest

import rig

CYCLE = "modprobe brd rd_nr=2 && dd if=/dev/ram1 of=/dev/null count=1 status=none && rmmod brd"


def cycle(guest, count):
    guest.out(f"for i in $(seq {count}); do {CYCLE} || exit; done", timeout=4 * rig.DEADLINE)


def calls_of(events, *names):
    return [event for event in rig.of_type(events, "entry", module="brd")
            if event["fn"].split(".")[0] in names]


@rig.on_kernels(*rig.ONE_PER_CPU, long=rig.ALL)
@pytest.mark.parametrize("cycles", [3, pytest.param(50, marks=pytest.mark.long)])
def test_a_module_is_traced_from_its_init_each_time_it_is_loaded(shared_guest, cycles):
    with shared_guest.attach("--trace", "brd:*", "--ret") as vmm:
        cycle(shared_guest, cycles)
        assert vmm.stop() == 0
        events = vmm.events()
    assert len(calls_of(events, "brd_init", "init_module")) == cycles
    assert len(calls_of(events, "brd_alloc")) == 2 * cycles
    reads = calls_of(events, "brd_submit_bio")
    assert len(reads) >= cycles and all(list(read["args"]) == ["bio"] for read in reads)
    (summary,) = rig.of_type(events, "summary")
    assert (summary["missed_returns"], summary["lost"], summary["muted_ns"]) == (0, 0, 0)
    assert len(rig.of_type(events, "return")) == len(rig.of_type(events, "entry"))
    cycle(shared_guest, 1)
    shared_guest.assert_clean_log()


@rig.on_kernels(*rig.ONE_PER_CPU, long=rig.ALL)
def test_a_loaded_module_brings_its_own_types(shared_guest):
    """Only the module's BTF has struct loop_device."""
    shared_guest.out("modprobe loop; dd if=/dev/zero of=/tmp/file count=64 status=none")
    number = "((struct loop_device *)bdev->bd_disk->private_data)->lo_number"
    with shared_guest.attach("--trace", "loop:lo_ioctl", "--show", number) as vmm:
        shared_guest.out("losetup /dev/loop3 /tmp/file && losetup -d /dev/loop3")
        assert vmm.stop() == 0
        assert {entry["show"][number] for entry in rig.of_type(vmm.events(), "entry")} == {3}
    shared_guest.assert_clean_log()


def test_a_module_waits_for_a_vmm_that_is_busy(shared_guest):
    """The second tracer keeps it at work for three times the guest's patience."""
    handler = str(rig.BUILD / "rig/handlers/laborious.so")
    with shared_guest.attach("--handler", handler, "--trace", "brd:*", socket=True) as vmm:
        shared_guest.out(f"rm -f /tmp/enough; (n=0; until [ -e /tmp/enough ]; do {CYCLE}; "
                         "n=$((n + 1)); done; echo $n >/tmp/enough) &")
        vmm.client().call("tracer.attach", functions=["ksys_readahead"], handler=handler)
        cycles = int(shared_guest.out("touch /tmp/enough; wait $!; cat /tmp/enough"))
        assert vmm.stop() == 0
        events = vmm.events()
    assert len(calls_of(events, "brd_init", "init_module")) == cycles
    assert [summary["complete"] for summary in rig.of_type(events, "summary", tracer=1)] == [True]

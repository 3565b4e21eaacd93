"""A guest that overwrites our memory in it, floods us with NMIs, or changes kernel under us."""

import random
import re
import signal
import struct

import pytest

import rig
from rig.memory import guest_with_open_memory
from rig.programs import abi
from rig.tracing import EXACT, code_of, traced

PROBE = "ksys_readahead"
ANCHOR_START = b"exotrace" + struct.pack("<I", 1)
ANCHOR_CPUS, CPU_HEAD, CPU_TAIL, OPS_TAG = abi(
    "offsetof(struct exo_anchor, memory[EXO_MEMORY_CPUS])", "EXO_CPU_HEAD",
    "offsetof(struct exo_cpu, tail)", "EXO_OPS_TAG")


def cpu_block(guest):
    (anchor,) = [match.start() for match in re.finditer(ANCHOR_START, guest.memory.ram)]
    return struct.unpack_from("<Q", guest.memory.ram, anchor + ANCHOR_CPUS)[0]


@pytest.fixture(scope="module")
def guest(kernel, tmp_path_factory):
    with guest_with_open_memory(kernel, tmp_path_factory.mktemp("ram")) as guest:
        yield guest
        guest.assert_clean_log()


def scribble_on_records(guest, vmm):
    vmm.send_signal(signal.SIGSTOP)
    guest.workload("calls --count 100 --cpu 0")
    chance, tail = random.Random(7), guest.memory.word(cpu_block(guest) + CPU_TAIL)
    for address in range(tail, tail + 1024, 8):
        guest.memory.write(address, chance.randbytes(8))
    vmm.send_signal(signal.SIGCONT)


def scribble_on_head(guest, vmm):
    head = cpu_block(guest) + CPU_HEAD
    before = guest.memory.word(head)
    guest.memory.write(head, b"\x41" * 8)
    rig.wait_until(lambda: rig.of_type(vmm.events(), "notice"), "a notice")
    guest.memory.write(head, struct.pack("<Q", before))


def scribble_on_ops(guest, vmm):
    (ops,) = struct.unpack_from("<Q", code_of(guest, PROBE)[0])
    guest.memory.write(ops + OPS_TAG, b"\x41" * 32)


@pytest.mark.parametrize("scribble", [scribble_on_records, scribble_on_head, scribble_on_ops])
def test_damage_is_told_and_tracing_goes_on(guest, scribble):
    with guest.attach("--trace", PROBE, socket=True) as vmm:
        scribble(guest, vmm)
        rig.wait_until(lambda: rig.of_type(vmm.events(), "notice", kind="damaged"), "the notice")
        vmm.client().call("status")
        (worker,) = guest.workload("calls --count 10 --cpu 0")
        assert vmm.stop() == 0
        events = vmm.events()
    assert len(rig.of_type(events, "entry", tid=worker["tid"])) == 10
    assert not rig.of_type(events, "summary")[0]["complete"]


def test_nmis_lose_no_call_in_silence():
    with rig.RestoredGuest(rig.Kernel("x86_64-trixie-backports")) as guest, \
            guest.attach(*EXACT, socket=True) as vmm:
        # An NMI's message has the highest level, and would cut into the shell's output.
        guest.out("echo 0 >/proc/sys/kernel/printk")
        for via in "ring", "hypercall":
            with (traced(vmm, "*nmi*", "_printk", hist="duration", by=["fn"],
                         via=via) as inside,
                  traced(vmm, PROBE, hist="offset", via=via) as outside):
                load = guest.start_workload("calls --endless")
                for _ in range(30):
                    guest.monitor.call("inject-nmi")
                    guest.out("true")
                workers = load.stop()
            (row,) = outside.of("hist")
            assert row["sum"] == sum(w["calls"] * (w["calls"] - 1) // 2 for w in workers)
            assert outside.summary["complete"] and inside.summary["hits"] >= 30
        assert vmm.stop() == 0
        assert "NMI received" in guest.out("dmesg")
        guest.assert_clean_log()


@rig.on_kernels("x86_64-bookworm", long=["x86_64-trixie-backports"])
def test_tracers_follow_a_kexec_to_another_kernel(kernel):
    """Debian's arm64 kernels lack kexec_file_load(), which the workload needs."""
    other = rig.Kernel(f"{kernel.arch}-trixie")
    with rig.RestoredGuest(kernel) as guest, guest.attach("--trace", PROBE) as vmm:
        guest.put("/kernel", other.vmlinuz.read_bytes())
        guest.put("/initrd", other.initrd.read_bytes())
        guest.workload("calls --count 3 --cpu 0")
        start = guest.send('workload kexec now /kernel /initrd "$(cat /proc/cmdline)"')
        guest.wait_for_shell(start)
        rig.wait_until(lambda: rig.of_type(vmm.events(), "notice", kind="reboot"), "the notice")
        guest.workload("calls --count 2 --cpu 0")
        assert vmm.stop() == 0
        guest.assert_clean_log()
        assert [event.get("kernel") or event["args"]["offset"] for event in vmm.events()
                if event["type"] in ("entry", "kernel")] == [0, 1, 2, other.release, 0, 1]

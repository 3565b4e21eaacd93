"""What is particular to a QEMU that we launch. Most of these guests never run."""

import os
import signal
import subprocess

import pytest

import rig
from rig.machine import Machine, MachineGuest, failure_of

GIB = 1 << 30
NUMA = ["-m", "512", "-object", "memory-backend-ram,id=a,size=256M",
        "-object", "memory-backend-memfd,id=b,size=256M",
        "-numa", "node,memdev=a", "-numa", "node,memdev=b"]


@pytest.fixture
def idle(kernel):
    """A machine that has not run, and an address in the middle of its RAM."""
    with Machine(kernel=kernel.vmlinuz) as machine:
        yield machine, machine.call("describe")["ram"][-1]["start"] + (256 << 20)
        machine.finish()


def open_with_monitor(name, *words, qemu=(), **config):
    path = rig.process.short_folder() / "monitor"
    machine = Machine(*words, kernel=rig.Kernel(name).vmlinuz, **config,
                      qemu=[*qemu, "-qmp", f"unix:{path},server=on,wait=off"])
    monitor = rig.Monitor(path)
    path.unlink()
    path.parent.rmdir()
    return machine, monitor


@pytest.mark.parametrize("name, memory, arguments, size, cpus", [
    ("x86_64-bookworm", 9 * GIB, [], 9 * GIB, 2),
    ("x86_64-bookworm", GIB, ["-M", "pc", "-m", "size=5G,slots=2,maxmem=8G", "-smp", "3"],
     5 * GIB, 3),
    ("x86_64-bookworm", GIB, ["--machine", "type=microvm,accel=tcg", "-m", "300"], 300 << 20, 2),
    ("arm64-trixie", GIB, ["-icount", "shift=0", "-smp", "1", "-cpu", "cortex-a72"], GIB, 1),
    ("arm64-trixie", GIB, ["-M", "virtualization=on", "-smp", "12", *NUMA], 512 << 20, 12),
    ("riscv64-trixie", (1000 << 20) + 1, ["-accel", "tcg,thread=single"], 1001 << 20, 2),
])
def test_ram_is_where_qemu_says(name, memory, arguments, size, cpus):
    machine, monitor = open_with_monitor(name, memory=memory, qemu=arguments)
    described = machine.call("describe")
    assert described["cpus"] == cpus == len(monitor.call("query-cpus-fast"))
    assert monitor.call("query-memory-size-summary")["base-memory"] == size
    assert size - (1 << 20) <= sum(piece["size"] for piece in described["ram"]) <= size
    for piece in described["ram"]:
        last = piece["start"] + piece["size"] - 8
        for action, address in ("write", piece["start"]), ("write_text", last):
            mark = os.urandom(8)
            machine.call(action, address, mark)
            assert monitor.read(address, 8, physical=True) == mark == machine.read(address, 8)
    assert len(machine.registers()) == cpus
    machine.finish()


def test_emulated_x86_vcpus_share_a_thread_unless_the_user_chooses():
    for env in {}, rig.qemu10():
        for arguments, threads in ([], 1), (["-accel", "tcg"], 2):
            machine, monitor = open_with_monitor("x86_64-bookworm", qemu=arguments, env=env)
            assert len({cpu["thread-id"] for cpu in monitor.call("query-cpus-fast")}) == threads
            machine.finish()


def test_a_write_may_span_two_backends():
    machine, monitor = open_with_monitor("arm64-trixie", qemu=NUMA)
    first, second = machine.call("describe")["ram"]
    assert (first["mapped"], second["mapped"]) == (False, True)
    for action in "write", "write_text":
        mark = os.urandom(64)
        machine.call(action, second["start"] - 30, mark)
        assert monitor.read(second["start"] - 30, 64, physical=True) == mark
        assert machine.read(second["start"] - 30, 64) == mark


def test_disks_and_network(tmp_path):
    raw, qcow2 = tmp_path / "a,b:c.img", tmp_path / "second"
    raw.write_bytes(bytes(1 << 20))
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", qcow2, "8M"], check=True)
    _, monitor = open_with_monitor("arm64-trixie", f"disk={raw}", f"disk={qcow2}", net="user")
    disks = [(disk["inserted"]["file"], disk["inserted"]["drv"])
             for disk in monitor.call("query-block") if "inserted" in disk]
    assert disks == [(str(raw), "raw"), (str(qcow2), "qcow2")]
    assert "virtio-net-pci" in monitor.human("info network")


@pytest.mark.parametrize("config, message", [
    ({"qemu": ["-cpu", "bogus"]}, "unable to find CPU model 'bogus'"),
    ({"qemu": ["-no-such-option"]}, "invalid option"),
    ({"qemu": ["-s"]}, "one gdbstub"),
    ({"disk": "/nonexistent/disk"}, "cannot open the disk '/nonexistent/disk': No such file"),
    ({"initrd": "/nonexistent/initrd"}, "cannot open the initrd"),
    ({"env": {"PATH": "/nonexistent"}}, "qemu-system-aarch64 is not installed"),
])
def test_a_failed_start_says_why_and_leaves_nothing(kernel, config, message):
    assert message in str(failure_of(Machine, kernel=kernel.vmlinuz, **config))
    assert rig.process.running[-1].wait() == 1


def test_qemu_dies_with_us_but_not_with_our_terminal(kernel):
    machine = Machine(kernel=kernel.vmlinuz)
    assert os.getsid(machine.child("qemu")) != os.getsid(machine.pid)
    os.kill(machine.child("exotrace-gdb"), signal.SIGKILL)
    assert machine.stop(signal.SIGKILL) == -signal.SIGKILL


def test_a_killed_qemu_is_reported_and_its_ram_stays(idle):
    machine, address = idle
    machine.call("write", address, b"last words")
    os.kill(machine.child("qemu"), signal.SIGKILL)
    machine.wait_for_status(state="lost", reason="QEMU was killed by signal 9")
    assert machine.read(address, 10) == b"last words"
    assert failure_of(machine.call, "write_text", address, b"x").kind == "guest_gone"


@pytest.mark.parametrize("count, stride", [(48_000, 40), (2000, 4093), (1000, 5)])
def test_a_batch_changes_only_its_own_bytes(idle, count, stride):
    machine, address = idle
    filler = os.urandom(stride)
    expected = bytearray(filler * 200)
    machine.call("write", address, bytes(expected))
    machine.call("write_text", address, b"patch", count, stride)
    assert machine.call("count_differing", address, 5, count, stride) == 0
    assert machine.read(address, len(expected)) == (b"patch" + filler[5:]) * 200


def test_overlapping_writes_are_refused(idle):
    machine, address = idle
    assert "overlap" in str(failure_of(machine.call, "write_text", address, b"patch", 2, 4))
    assert machine.read(address, 9) == bytes(9)


def test_the_mailbox_serves_all_lines_while_some_block(idle):
    machine, address = idle
    assert machine.call("doorbell_open", address) == 0
    machine.call("doorbell_call", 0, 3)
    machine.call("doorbell_expect", 1)
    for _ in range(3):
        machine.call("doorbell_block", 0b0111)
        for line in range(3):
            machine.call("doorbell_call", line, 1)
        machine.call("doorbell_call", 3, 500)
        machine.call("doorbell_block", 0)
        for line in range(4):
            machine.call("doorbell_call", line, 100)
    machine.call("doorbell_close")


def test_a_panicked_guest_can_be_read(kernel):
    with MachineGuest(kernel, append="rdinit=/nonexistent panic=-1") as guest:
        guest.machine.call("find_kernel")
        guest.machine.call("resume")
        guest.machine.wait_for_status(state="rebooting")
        _, panic_cpu = guest.machine.call("symbol", "panic_cpu")
        cpu = int.from_bytes(guest.machine.read(panic_cpu, 4), "little")
        if kernel.arch == "riscv64":
            _, harts = guest.machine.call("symbol", "__cpuid_to_hartid_map")
            cpu = int.from_bytes(guest.machine.read(harts + 8 * cpu, 8), "little")
        assert guest.machine.registers()[cpu]["pc"] >> 63
        guest.machine.finish()
        assert "Kernel panic - not syncing" in guest.console

"""The contract of vmm/machine/machine.h, held against each machine that launches guests."""

import time

import pytest

import rig
from rig.machine import MachineGuest, check_text_writes_are_seen, failure_of

MEMORY = 512 << 20
ENDLESS_LOOP = {"arm64": "00000014", "riscv64": "6f000000", "x86_64": "ebfe"}
# Assembly that first runs when PID 1 is first scheduled, and so before any initcall.
FIRST_SWITCH = {"arm64": "cpu_switch_to", "riscv64": "__switch_to", "x86_64": "__switch_to_asm"}
USUAL = [("qemu", "arm64-trixie"), ("qemu", "x86_64-trixie"),
         ("qemu10", "riscv64-trixie-backports")]
MACHINES = [pytest.param(way, name, marks=[] if (way, name) in USUAL else [pytest.mark.long])
            for way in ("qemu", "qemu10", "kvm") for name in rig.ONE_PER_CPU]


def check_ram(machine):
    described = machine.call("describe")
    ram = described["ram"]
    assert (described["cpus"], described["pauses"]) == (2, 1)
    assert MEMORY - (1 << 20) <= sum(piece["size"] for piece in ram) <= MEMORY
    assert all(piece["mapped"] for piece in ram)
    assert all(a["start"] + a["size"] <= b["start"] for a, b in zip(ram, ram[1:]))
    end = ram[-1]["start"] + ram[-1]["size"]
    for data in b"12345678", b"abcd", b"odd":
        machine.call("write", end - 8, data)
        assert machine.read(end - 8, len(data)) == data
    assert "not in RAM" in str(failure_of(machine.read, end - 4, 8))
    assert "not in RAM" in str(failure_of(machine.call, "write", end, b"x"))
    failure_of(machine.call, "write_text", end - 8, b"text", 2, 8)
    assert machine.read(end - 8, 4) == b"oddd", "a batch is applied whole or not at all"


def check_slices_stop_early(machine, arch):
    assert machine.call("find_kernel") > 0
    virtual, physical = machine.call("symbol", FIRST_SWITCH[arch])
    original = machine.read(physical, 4)
    machine.call("write_text", physical, bytes.fromhex(ENDLESS_LOOP[arch]))
    machine.call("resume")
    # Any riscv64 hart may win the right to boot.
    (registers,) = rig.wait_until(
        lambda: [found for found in machine.registers() if found["pc"] == virtual],
        "the first context switch")
    assert not registers["user"] and registers["sp"] >> 63
    if arch != "x86_64":
        assert registers["task"] == machine.call("symbol", "init_task")[0]
    machine.patch(physical, original)


def check_user_mode_is_told(guest, machine, arch):
    vcpu = 1
    if arch == "riscv64":
        # Whichever hart boots becomes the guest's CPU 0.
        vcpu = int(guest.out("grep '^hart.*: [0-9]' /proc/cpuinfo").split()[-1])
    guest.out("taskset 2 sh -c 'while :; do :; done' &")
    found = rig.wait_until(lambda: (now := machine.registers()[vcpu])["user"] and now, "user mode")
    assert found["pc"] < 1 << 47
    guest.out("kill $!")


def check_holding(guest, machine):
    guest.out("true")
    machine.call("hold", 1)
    start = guest.send("echo woken-$((6 * 7))")
    before = machine.registers()
    time.sleep(0.3)
    assert machine.registers() == before and "woken-42" not in guest.console
    assert machine.call("status")["held"]
    machine.call("hold", 0)
    guest.expect("woken-42", start)
    assert not machine.call("status")["held"]


def check_pauses_nest(machine):
    failure_of(machine.call, "write_text", machine.call("describe")["ram"][0]["start"], b"x")
    machine.call("pause")
    before = machine.registers()
    time.sleep(0.1)
    assert machine.registers() == before and not machine.call("status")["held"]
    machine.call("resume")


def check_restart(guest, machine):
    stale = machine.call("symbol", "ksys_readahead")[1]
    code = machine.read(stale, 64)
    guest.send("reboot -f")
    machine.wait_for_status(state="rebooting", resets=0)
    assert machine.read(stale, 64) == code
    assert any(registers["page_root"] for registers in machine.registers())
    machine.call("restart")
    assert machine.call("describe")["pauses"] == 1
    machine.wait_for_status(state="alive", resets=1, held=False)
    start = len(machine.out.data)
    check_slices_stop_early(machine, guest.kernel.arch)
    guest.wait_for_shell(start)


@pytest.mark.parametrize("way, name", MACHINES)
def test_a_guests_whole_life(way, name):
    kernel = rig.Kernel(name)
    with MachineGuest(kernel, memory=MEMORY, kvm=way == "kvm",
                      env=rig.qemu10() if way == "qemu10" else None) as guest:
        machine = guest.machine
        check_ram(machine)
        check_slices_stop_early(machine, kernel.arch)
        check_text_writes_are_seen(guest, machine, machine.call("symbol", "ksys_readahead")[1])
        check_user_mode_is_told(guest, machine, kernel.arch)
        check_holding(guest, machine)
        check_pauses_nest(machine)
        guest.assert_clean_log()
        check_restart(guest, machine)

        banner = machine.call("symbol", "linux_banner")[1]
        guest.send("poweroff -f")
        machine.wait_for_status(state="powered_off", resets=1)
        machine.call("pause")
        assert machine.read(banner, 100).startswith(f"Linux version {kernel.release}".encode())
        # QEMU 7.2 exits when a RISC-V guest powers off.
        if (way, kernel.arch) != ("qemu", "riscv64"):
            assert machine.call("registers", 0)["page_root"]
        machine.call("resume")
        machine.finish()

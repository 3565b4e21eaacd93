"""Our x86-64 code guards its branches as the guest says that it guards its own."""

import re
import struct
import subprocess

import pytest

import rig
from rig.programs import abi
from rig.tracing import EXACT, addresses_of

PROBE = "ksys_readahead"
VULNERABILITIES = "/sys/devices/system/cpu/vulnerabilities"
# For each image, where its header has the offset of the code's end, and where its code starts.
RESIDENT_FIXUPS, RESIDENT_CODE, RUNTIME_FIXUPS, RUNTIME_CODE = abi(
    "offsetof(struct exo_resident, fixups)", "EXO_RESIDENT_SIZE",
    "offsetof(struct exo_runtime, fixups)", "EXO_RUNTIME_SIZE")


def instructions(guest, monitor, address, fixups, code):
    """As binutils read what QEMU sees there."""
    (end,) = struct.unpack("<I", monitor.read(address + fixups, 4))
    file = guest.folder / "code"
    monitor.call("memsave", val=address + code - 2**64, size=end - code, filename=str(file))
    listing = subprocess.check_output(
        ["x86_64-linux-gnu-objdump", "-D", "-b", "binary", "-m", "i386:x86-64",
         "--no-show-raw-insn", f"--adjust-vma={address + code:#x}", file], text=True)
    return re.findall(r"^\w+:\t(.*)", listing, re.MULTILINE)


def our_code(guest, monitor, function, image):
    """A patched site calls the first stub, which follows the resident code's header."""
    site = monitor.read(function, 9)
    at = 0 if site[0] == 0xe8 else 4
    stub = function + at + 5 + struct.unpack_from("<i", site, at + 1)[0]
    return (instructions(guest, monitor, stub - RESIDENT_CODE, RESIDENT_FIXUPS, RESIDENT_CODE) +
            instructions(guest, monitor, image, RUNTIME_FIXUPS, RUNTIME_CODE))


def assert_guards(guest, monitor, claim, thunk, retpolines):
    """`claim` is what the guest says of itself."""
    assert claim in guest.out(f"cat {VULNERABILITIES}/*")
    function, image, target = addresses_of(guest, (PROBE, "exotrace_trampoline", thunk or PROBE))
    code = our_code(guest, monitor, function, image)
    returns = [line for line in code if line.startswith("ret")]
    indirect = [line for line in code if re.match(r"(jmp|call)\s+\*", line)]
    assert bool(indirect) != retpolines and bool(returns) != bool(thunk), (returns, indirect)
    if thunk:
        assert [line.split()[-1] for line in code].count(hex(target)) > 20


def assert_exact(events, workers):
    returns = rig.of_type(events, "return", err="EBADF")
    assert len(returns) == sum(worker["calls"] for worker in workers)


def test_a_guest_that_is_launched_before_it_has_chosen_its_guards(tmp_path):
    qemu = ["-cpu", "EPYC-Milan", "-qmp", f"unix:{tmp_path}/qmp,server=on,wait=off"]
    with rig.LaunchedGuest(rig.Kernel("x86_64-trixie"), "--trace", PROBE, "--ret",
                           qemu=qemu) as guest:
        workers = guest.workload("calls --count 100")
        monitor = rig.Monitor(tmp_path / "qmp")
        assert_guards(guest, monitor, "Safe RET", "srso_alias_return_thunk", True)
        monitor.close()
        assert_exact(guest.finish(), workers)


def case(kernel, cpu, append, claim, thunk, retpolines, marks=pytest.mark.long):
    return pytest.param(f"x86_64-{kernel}", cpu, append, claim, thunk, retpolines, marks=marks,
                        id=f"x86_64-{kernel}-{cpu}-{append}")


@pytest.mark.parametrize("name, cpu, append, claim, thunk, retpolines", [
    case("trixie-backports", "EPYC", "spec_rstack_overflow=off", "untrained return thunk",
         "retbleed_return_thunk", True, marks=()),
    case("bookworm", "EPYC-Milan", "", "afe RET", "srso_alias_return_thunk", True),
    case("trixie", "qemu64", "", "Mitigation: Retpolines", None, True),
    case("trixie", "qemu64", "spectre_v2=retpoline,lfence", "LFENCE", None, True),
    case("trixie", "Skylake-Client", "spectre_v2=retpoline retbleed=stuff", "Mitigation: Stuffing",
         "call_depth_return_thunk", True),
    case("trixie", "Skylake-Client", "indirect_target_selection=force", "Aligned branch/return",
         "its_return_thunk", True),
    case("trixie", "EPYC", "mitigations=off", "Vulnerable", None, False)])
def test_an_attached_guest(name, cpu, append, claim, thunk, retpolines):
    with rig.RestoredGuest(rig.Kernel(name), cpu=cpu, append=f"pti=off {append}", cpus=1) as guest:
        for path in "ring", "hypercall":
            with guest.attach("--trace", PROBE, "--ret", "--via", path, *EXACT) as vmm:
                workers = guest.workload("calls --count 100")
                assert_guards(guest, guest.monitor, claim, thunk, retpolines)
                assert vmm.stop() == 0
                assert_exact(vmm.events(), workers)
        guest.assert_clean_log()

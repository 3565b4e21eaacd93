"""Random BPF programs and commands on maps give the same under --bpf as in a guest's real BPF."""

import pytest

import rig
from rig.programs import put_program

# The instruction sets that the oracles have.
LEVELS = {"bookworm": 3, "trixie": 4, "trixie-backports": 5}


@pytest.fixture(scope="module")
def guest(shared_guest):
    put_program(shared_guest, "bpf_random")
    # Without it, as on riscv64, the kernel takes no callbacks.
    shared_guest.out("echo 1 >/proc/sys/net/core/bpf_jit_enable")
    return shared_guest


def compare(guest, what, first, count):
    """Returns the lines that were compared: all but those of programs that the verifier refused."""
    words = [guest.out("uname -r").strip(), what, str(first), str(count),
             str(LEVELS[guest.kernel.suite])]
    inside = guest.fetch(f"bpf_random {' '.join(words)}").decode().splitlines()
    vmm = rig.run("--qmp", guest.qmp, "--bpf", rig.BUILD / "programs/bpf_random", *words)
    assert vmm.status == 0, vmm.stderr
    outside = vmm.stdout.splitlines()
    assert len(inside) == len(outside) == count
    pairs = [(theirs, ours) for theirs, ours in zip(inside, outside) if "refused" not in theirs]
    for theirs, ours in pairs:
        assert ours.split() == theirs.split(), f"seed {theirs.split()[0]}"
    assert len(pairs) >= 0.9 * count
    guest.assert_clean_log()
    return [theirs for theirs, _ in pairs]


def compare_programs(guest, first, count):
    lines = compare(guest, "programs", first, count)
    assert all(line.count(" run0=") == 8 for line in lines)


def compare_maps(guest, first, count):
    lines = compare(guest, "maps", first, count)
    assert sum(" end=" in line for line in lines) >= 0.7 * count


@rig.on_kernels("arm64-trixie")
def test_programs(guest):
    compare_programs(guest, 0, 40)


@rig.on_kernels("arm64-trixie")
def test_maps(guest):
    compare_maps(guest, 0, 130)


@rig.on_kernels("arm64-trixie")
def test_the_program_starts_only_on_the_kernel_that_it_is_meant_for(guest):
    said, status = guest.sh("bpf_random another maps 0 1 3 2>&1")
    assert (said.strip(), status) == ("bpf_random: this kernel is not another", 2)


@pytest.mark.long
@rig.all_kernels
def test_many(guest):
    # An emulated riscv64 guest can take over a second to load one program.
    compare_programs(guest, 1000, 20 if guest.kernel.arch == "riscv64" else 200)
    compare_maps(guest, 1000, 390)

"""Our own VMM: a hypercall against a bare exit, and its own memory.

An emulated host counts instructions, those of guest, host kernel and vmm together: its times would
say nothing about hardware.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from guest_images import initramfs
from kvm_host import cli

import measuring
import rig
from rig import CHECKOUT
from rig.machine import MachineGuest
from table import Row

MEMORY = 512 << 20


def cost(guest):
    """The rounds are short, so that some meet a tick of neither the guest nor its host."""
    return measuring.call_cost(guest, calls=192, rounds=50)


def kernel_arguments(kernel, host):
    """QEMU's x86-64 delivers an injected interrupt again, even with interrupts off, if -icount
    stops the CPU for a timer before the guest's next exit. A handler that holds a lock then hangs.
    Without paravirtual features, a handler exits to end its interrupt before it takes a lock.
    """
    return "nopv" if kernel.arch == "x86_64" and "--icount" in host else ""


def assemble(arch, ring):
    with tempfile.NamedTemporaryFile() as code:
        subprocess.run(["clang-19", f"--target={arch.replace('arm64', 'aarch64')}-linux-gnu", "-c",
                        f"-I{CHECKOUT}", f"-DRING={ring}", Path(__file__).with_name("bare_exit.S"),
                        "-o", code.name], check=True)
        return subprocess.check_output(["llvm-objcopy-19", "-O", "binary", code.name, "-"])


def bare_exit(kernel, host):
    """The function becomes the doorbell's instruction alone, and nobody answers it."""
    with MachineGuest(kernel, through=rig.kvm_host(kernel.arch, *host), program="machine-driver",
                      backend="kvm", cpus=1, memory=MEMORY,
                      append=kernel_arguments(kernel, host)) as guest:
        guest.machine.call("find_kernel")
        function = guest.machine.call("symbol", "ksys_readahead")[1]
        guest.machine.call("resume")
        guest.wait_for_shell()
        costs = []
        for ring in (0, 1):
            guest.machine.patch(function, assemble(kernel.arch, ring))
            costs.append(cost(guest))
    return costs[1] - costs[0]


def own_memory(guest):
    """MiB that are resident, shared libraries included, in all mappings but guest RAM."""
    sizes = re.findall(r"^Size: +(\d+) kB.*?^Rss: +(\d+) kB", guest.host("cat /proc/$$/smaps"),
                       re.MULTILINE | re.DOTALL)
    assert sum(int(size) << 10 == MEMORY for size, _ in sizes) == 1
    return sum(int(resident) for size, resident in sizes if int(size) << 10 != MEMORY) / 1024


def build_handler(arch, folder):
    subprocess.run([initramfs.COMPILER[arch], "-O2", "-shared", "-fPIC", "-nostdlib",
                    f"-I{CHECKOUT}", Path(__file__).with_name("empty_handler.c"),
                    "-o", folder / "empty.so"], check=True)
    return folder / "empty.so"


def hit(kernel, host):
    with tempfile.TemporaryDirectory() as folder:
        handler = build_handler(kernel.arch, Path(folder))
        with rig.KvmGuest(kernel, "--cpus", "1", "--memory", str(MEMORY), "--handler", handler,
                          socket=True, host_options=host,
                          append=kernel_arguments(kernel, host)) as guest:
            untraced = cost(guest)
            guest.vmmctl("trace", "--keep", "--trace", "ksys_readahead", "--handler", handler)
            return cost(guest) - untraced


def idle_memory(kernel):
    with rig.KvmGuest(kernel, "--memory", str(MEMORY)) as guest:
        guest.wait_for_shell()
        return own_memory(guest)


def rows(arch):
    cli.build(arch)
    kernel = measuring.kernel(arch)
    host, unit = ([], "ns") if cli.has_kvm_for(arch) else (["--icount"], "instructions")
    yield Row("Hypercall hit under our VMM, empty handler", hit(kernel, host), unit,
              "bare exit", bare_exit(kernel, host), share="1.25")
    yield Row("Memory of our VMM beyond guest RAM", idle_memory(kernel), "MiB", at_most=5)

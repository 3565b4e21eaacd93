"""Which QEMU runs a guest. docs/guests.md has the faults of QEMU that decide it."""

import os

from guest_images import emulator

# For a PlainGuest of x86-64 whose kernel has no legacy virtio, which several threads would need.
ONE_THREAD = {"accel": "tcg,thread=single",
              "qemu": ["-global", "virtio-blk-pci.disable-modern=off"]}


def qemu10():
    """An `env` in which qemu-system-* is QEMU 10. In `{}` it is the host's own."""
    return {"PATH": f"{emulator.ensure()}:{os.environ['PATH']}"}


def choose_emulator(kernel, env=None, threads=1):
    """Returns the environment and the first arguments for QEMU. A test's own `env` wins.

    `threads` is how many vCPUs run at once. vmm gives an x86-64 guest that it launches only one.
    """
    if env is None and kernel.arch == "x86_64" and threads > 1:
        env = qemu10()
    if env and kernel.arch == "x86_64":
        return env, emulator.without_memory_bars("virtio-blk-pci")
    return env, ["-bios", emulator.opensbi()] if kernel.arch == "riscv64" else []

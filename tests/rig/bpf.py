"""Debian's BPF tools. Run them only under `vmm --bpf`: else they use this machine's kernel."""

import os

from guest_images import bpf_tools

SUITES = bpf_tools.SUITES


def tools(suite):
    """An `env` whose PATH has that release's bpftrace and libbpf-tools."""
    return {"PATH": f"{bpf_tools.ensure(suite) / 'bin'}:{os.environ['PATH']}"}


def scripts(suite):
    """The folder of the *.bt scripts that come with its bpftrace."""
    return bpf_tools.ensure(suite) / "scripts"

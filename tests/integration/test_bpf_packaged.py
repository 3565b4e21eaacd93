"""Starts every tool and script that Debian packages, and holds docs/bpf.md to the outcome."""

import re
import time

import pytest
from guest_images import bpf_tools

import rig
from rig import bpf
from rig.bpf_tool import Tool
from rig.tracing import EXACT

pytestmark = pytest.mark.long

# The same programs as fsdist, fsslower and sigsnoop, under other names.
ALIASES = r"(bcachefs|btrfs|ext4|f2fs|nfs|xfs)(dist|slower)|killsnoop|bpftrace.*"
ARGUMENTS = {"fsdist": "-t ext4", "fsslower": "-t ext4", "funclatency": "vfs_read",
             "javagc": "-p 1", "ksnoop": "trace vfs_read"}
WORK = "cat /etc/passwd >/root/copy; sync /root/copy"


@pytest.fixture(scope="module")
def holder():
    with rig.debian_guest(restored=True) as guest:
        guest.out("modprobe -a xfs md-mod")
        with guest.attach(*EXACT, socket=True) as vmm:
            vmm.guest, vmm.watcher = guest, vmm.client()
            yield vmm
            assert vmm.stop() == 0
        guest.assert_clean_log()


def runs(vmm, *command, ready=""):
    """It has attached something, lives through some work, and ends well at Ctrl-C."""
    client = vmm.watcher
    with Tool(vmm, *command, ready="") as tool:
        def is_settled():
            sites = client.call("callsites.list")
            time.sleep(0.7)
            return tool.status is not None or (
                re.search(ready, tool.stdout) and (sites or ready)
                and sites == client.call("callsites.list"))

        rig.wait_until(is_settled, "its probes")
        vmm.guest.out(WORK)
        lived = tool.status is None
        status = tool.stop() if lived else tool.wait()
    rig.wait_until(lambda: not client.call("callsites.list"), "its probes to go")
    print(*command, "lived" if lived else "ended", status, tool.stderr[-600:])
    return lived and status in (0, 128 + 2) and "has failed" not in tool.stderr


def failures_in_docs(scripts):
    page = (rig.CHECKOUT / "docs/bpf.md").read_text().split("## Debian's tools")[1]
    rows = re.findall(r"^\| (`.*?) \|", page, re.M)
    return {name for row in rows for name in re.findall("`(.+?)`", row)
            if name.endswith(".bt") == scripts}


def test_libbpf_tools(holder):
    names = sorted(path.name for path in (bpf_tools.ensure("trixie") / "bin").iterdir()
                   if not re.fullmatch(ALIASES, path.name))
    failed = {name for name in names if not runs(holder, name, *ARGUMENTS.get(name, "").split())}
    assert failed == failures_in_docs(False) and len(names) - len(failed) >= 49


def test_bpftraces_scripts(holder):
    """What a script's BEGIN prints comes when all its probes are attached."""
    paths = sorted(bpf.scripts("trixie").glob("*.bt"))
    failed = {path.name for path in paths if not runs(
        holder, "bpftrace", path, ready=r"probes?\.*\n." if "BEGIN" in path.read_text() else "")}
    assert failed == failures_in_docs(True) and len(paths) - len(failed) >= 31

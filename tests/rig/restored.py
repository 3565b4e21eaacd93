"""Guests that start from a saved boot, which takes a fraction of the time of a boot."""

import contextlib
import os
import shlex
import tempfile
from pathlib import Path

from guest_images import cache

from .process import RigError, wait_until
from .qemu import PlainGuest

FOLDER = "EXOTRACE_SAVED_BOOTS"


@contextlib.contextmanager
def saved_boots():
    """Keeps the boots for one run and its workers only, so that each run has a new KASLR layout."""
    with tempfile.TemporaryDirectory(prefix="exotrace-boots-") as folder:
        os.environ.setdefault(FOLDER, folder)
        yield


def save(guest, path):
    def is_over():
        status = guest.monitor.call("query-migrate")["status"]
        return status in ("completed", "failed") and status

    guest.monitor.call("stop")
    guest.monitor.call("migrate-set-parameters", {"max-bandwidth": 1 << 40})
    guest.monitor.call("migrate", uri=f"exec:cat >{shlex.quote(str(path))}")
    if wait_until(is_over, "the guest to be saved") != "completed":
        raise RigError(f"the guest could not be saved:\n{guest.process.report()}")
    guest.monitor.call("quit")
    guest.process.wait()


def saved_boot(kernel, cpus):
    path = Path(os.environ[FOLDER], f"{kernel.name}-{cpus}")
    with cache.locked(path):
        if not path.exists():
            with PlainGuest(kernel, cpus=cpus) as guest:
                guest.assert_clean_log()
                save(guest, f"{path}.partial")
            os.rename(f"{path}.partial", path)
    return path


class RestoredGuest(PlainGuest):
    """A PlainGuest with the default options, as it was when its shell had just come up."""

    def __init__(self, kernel, cpus=2):
        # QEMU 7.2 does not restore a riscv64 vCPU's timer, and the guest would never tick again.
        if kernel.arch == "riscv64":
            super().__init__(kernel, cpus=cpus)
            return
        source = f"exec:cat {shlex.quote(str(saved_boot(kernel, cpus)))}"
        super().__init__(kernel, cpus=cpus, qemu=["-incoming", source], wait=False)
        wait_until(lambda: self.monitor.state() == "paused", "the guest to be restored")
        self.monitor.call("cont")
        self._has_shell = True

"""Kills vmm together with exotrace-gdb, as a service manager or the OOM killer does."""

import contextlib
import os
import signal

from .process import BUILD


def killed_at(*, call=0, write=0):
    """The words before a command that make it die so. See tests/programs/killer.c."""
    return ["env", f"LD_PRELOAD={BUILD}/programs/killer.so", f"KILL_AT_CALL={call}",
            f"KILL_AT_WRITE={write}"]


def kill_all(process):
    """The process and its descendants, none of which gets to see another die."""
    for blow in signal.SIGSTOP, signal.SIGSTOP, signal.SIGKILL:
        for pid in process.family():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, blow)
    return process.wait()

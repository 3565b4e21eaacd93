"""One worker more than there are cores, and turns on the cores for the files that need one."""

import contextlib
import fcntl
import os
from pathlib import Path

from guest_images import cache

from .process import wait_until
from .restored import FOLDER


def take(path):
    """The open file that holds this lock, or None."""
    lock = open(path, "w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


@contextlib.contextmanager
def turn():
    """Waits until another worker is idle, or in a file that takes no turn."""
    folder = Path(os.environ[FOLDER])
    cores = range(max(1, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)) - 1))
    # With the queue, a worker that has just had a turn cannot pass one that waits.
    with cache.locked(folder / "queue"):
        lock = wait_until(lambda: next(filter(None, (take(folder / f"core{n}") for n in cores)), 0),
                          "a core", float("inf"))
    with lock:
        yield

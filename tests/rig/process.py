"""Child processes whose output can be awaited, and which leave nothing behind."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import uuid
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = CHECKOUT / os.environ.get("EXOTRACE_BUILD", "build")

# Seconds. It only has to tell a hang from a slow machine, so it is far above any real wait.
DEADLINE = float(os.environ.get("EXOTRACE_DEADLINE", 240))

# Every descendant inherits this variable, which finds it even after it has changed its session.
MARK = "EXOTRACE_TEST_PROCESS"
LARGEST_ENVIRONMENT = os.sysconf("SC_ARG_MAX")

running = []  # processes not closed yet
recent = []  # processes closed during the current test, for its report


class RigError(AssertionError):
    """Something that a test waited for did not happen."""


def wait_until(condition, what, timeout=DEADLINE):
    """Polls `condition`, and returns its first true value."""
    limit = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > limit:
            raise RigError(f"waited {timeout:g} s for {what}")
        time.sleep(0.05)
    return value


def listens(path, bound_as=None):
    """A socket's file appears before it takes connections. This looks without making one.

    `bound_as` is the name that its server gave it, if that is relative.
    """
    row = rb" 00010000 \w+ \w+ +\d+ %s$" % re.escape(os.fsencode(bound_as or path))
    return path.exists() and bool(re.search(row, Path("/proc/net/unix").read_bytes(), re.M))


def short_folder():
    """A new folder with a path short enough for Unix sockets, which tmp_path is not."""
    return Path(tempfile.mkdtemp(prefix="exotrace-"))


def environment_of(pid):
    """Its variables. /proc shows none during an exec, whose end is therefore awaited."""
    def look():
        # A second read could come after an exec, and find nothing more.
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            if text := file.read(LARGEST_ENVIRONMENT):
                return text.split(b"\0")
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        memory, code, start, end = (int(fields[number - 3]) for number in (23, 26, 50, 51))
        # An exec sets the address of the code last.
        return [b""] if not memory or code and start == end else None

    return wait_until(look, f"process {pid} to finish its exec")


class Stream:
    """Keeps all that a pipe delivers, so that the writer never blocks."""

    def __init__(self, pipe, name):
        self.name = name
        self.data = bytearray()
        self.ended = pipe is None
        self._changed = threading.Condition()
        if pipe:
            threading.Thread(target=self._collect, args=(pipe,), daemon=True).start()

    def _collect(self, pipe):
        with pipe:
            while not self.ended:
                chunk = pipe.read(1 << 16)
                with self._changed:
                    self.data += chunk
                    self.ended = not chunk
                    self._changed.notify_all()

    def text(self, start=0, end=None):
        return self.data[start:end].decode(errors="replace").replace("\r\n", "\n")

    def tail(self, lines=40):
        return "\n".join(line[:300] for line in self.text(-16384).splitlines()[-lines:])

    def expect(self, pattern, start=0, timeout=DEADLINE):
        """Waits for a regular expression at or after byte `start`. Returns the (bytes) match."""
        expression = re.compile(pattern.encode(), re.MULTILINE)
        with self._changed:
            self._changed.wait_for(lambda: self.ended or expression.search(self.data, start),
                                   timeout)
            match = expression.search(bytes(self.data), start)
        if not match:
            why = "ended" if self.ended else f"went on for {timeout:g} s"
            raise RigError(f"{self.name} {why} without {pattern!r}:\n{self.tail()}")
        return match

    def wait_for_end(self, timeout):
        with self._changed:
            return self._changed.wait_for(lambda: self.ended, timeout)


class Process:
    """A command with `out` and `err` streams. It dies with the thread that started it."""

    def __init__(self, *command, env=None, cwd=None, stdin=subprocess.PIPE,
                 stdout=subprocess.PIPE):
        self.command = [str(word) for word in command]
        self.name = Path(self.command[0]).name
        self._mark = uuid.uuid4().hex
        environment = {**os.environ, **{k: str(v) for k, v in (env or {}).items()},
                       MARK: self._mark}
        self.popen = subprocess.Popen(
            [shutil.which("setpriv"), "--pdeathsig", "KILL", *self.command], env=environment,
            cwd=cwd, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, bufsize=0,
            start_new_session=True)
        self.pid = self.popen.pid
        self.out = Stream(self.popen.stdout, f"the standard output of {self.name}")
        self.err = Stream(self.popen.stderr, f"the standard error of {self.name}")
        running.append(self)

    @property
    def stdout(self):
        return self.out.text()

    @property
    def stderr(self):
        return self.err.text()

    @property
    def status(self):
        """None while it runs; minus the signal's number if one killed it."""
        return self.popen.poll()

    def write(self, text):
        data = text.encode()
        while data:
            data = data[self.popen.stdin.write(data):]

    def send_signal(self, number):
        self.popen.send_signal(number)

    def confine(self, cores):
        """Lets its threads, and its children's, run on these host cores only."""
        for pid in self.family():
            for thread in Path(f"/proc/{pid}/task").glob("*"):
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), cores)

    def wait(self, timeout=DEADLINE):
        """Returns the exit status once the process, its children and its output have ended."""
        try:
            self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise RigError(f"still running after {timeout:g} s:\n{self.report()}") from None
        wait_until(lambda: not self.family(), f"the processes that {self.name} left behind", 30)
        if not (self.out.wait_for_end(timeout) and self.err.wait_for_end(timeout)):
            raise RigError(f"{self.name} has ended, but something holds its output open")
        return self.status

    def stop(self, number=signal.SIGINT, timeout=DEADLINE):
        self.send_signal(number)
        return self.wait(timeout)

    def family(self):
        """The pids of the process and its descendants that are alive, orphans included."""
        mark = f"{MARK}={self._mark}".encode()
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if mark in environment_of(pid):
                    found.append(int(pid))
        return found

    def report(self):
        return (f"$ {' '.join(self.command)}\nstatus: {self.status}\n"
                f"standard output ends:\n{self.out.tail()}\n"
                f"standard error ends:\n{self.err.tail()}")

    def close(self):
        if self not in running:
            return
        running.remove(self)
        recent.append(self)
        self.popen.kill()
        self.popen.wait()
        for pid in self.family():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if self.popen.stdin:
            self.popen.stdin.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

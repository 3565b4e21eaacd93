"""A test guest as seen through the shell on its console, whoever started it."""

import itertools
import json
import re
import shlex
import shutil
from typing import NamedTuple

from .process import DEADLINE, RigError, short_folder

TRANSFER_SIZE = 256 << 20
LINE_LIMIT = 200  # characters before quoting; the guest's shell takes lines of 1024 bytes
PANIC = r"Kernel panic - not syncing"
PROBLEM = re.compile(
    r"WARNING:|\bBUG\b|Oops|Kernel panic|Call [Tt]race:|cut here|Unable to handle|Internal error|"
    r"general protection|ftrace bug|ftrace failed|ftrace faulted|detected (expedited )?stall|"
    r"soft lockup|hard LOCKUP|blocked for more than|Bad page|list_(add|del) corruption|"
    r"unhandled signal|segfault at|W\+X mapping at|scheduling while atomic")
# These report a CPU model's lack of mitigations, on every boot.
HARMLESS = re.compile(r"(Spectre V\d|RETBleed|Speculative Return Stack Overflow) ?: WARNING:")


class GuestLost(RigError):
    """The guest failed to boot although nothing of ours had written to it."""


class Result(NamedTuple):
    output: str  # standard output and error, without the last newline
    status: int


def log_problems(log):
    """The lines of a kernel log that show damage."""
    return [line for line in log.splitlines() if PROBLEM.search(line) and not HARMLESS.search(line)]


def assign_in_lines(name, text):
    """Lines that the guest's terminal can hold.

    Each is a whole command, because a child's death makes busybox see an empty line.
    """
    pieces = [text[at:at + LINE_LIMIT] for at in range(0, len(text), LINE_LIMIT)]
    return f"{name}=" + f"\n{name}=${{{name}}}".join(map(shlex.quote, pieces))


class Background:
    """A workload that runs until `stop`. `ready` is the line that it printed on starting."""

    def __init__(self, guest, arguments, file):
        self._guest, self._file = guest, file
        self.pid = int(guest.out(f"workload {arguments} >{file} 2>&1 & echo $!"))
        self.ready = json.loads(guest.out(
            f"until [ -s {file} ]; do sleep 0.05; done; head -n 1 {file}"))

    def stop(self):
        """Returns the workload's report."""
        report = self._guest.out(f"kill {self.pid} && wait {self.pid} && tail -n +2 {self._file}")
        return [json.loads(line) for line in report.splitlines()]


class Guest:
    """A subclass sets `process`, whose standard input and output are the guest's console."""

    def __init__(self, kernel, disks):
        self.kernel = kernel
        self.folder = short_folder()
        self.process = None
        self._numbers = itertools.count(1)
        self._has_shell = False
        self._has_transfer_driver = False
        self._transfer_device = "/dev/vd" + chr(ord("a") + disks)
        self._transfer_file = self.folder / "transfer.img"
        with open(self._transfer_file, "wb") as file:
            file.truncate(TRANSFER_SIZE)

    @property
    def console(self):
        """All that the console has shown."""
        return self.process.stdout

    def describe_silence(self):
        """What can be seen from outside of a guest that has stopped answering."""
        return ""

    def expect(self, pattern, start=0, timeout=DEADLINE):
        """Waits for console output at or after byte `start`. A panic ends the wait at once."""
        try:
            match = self.process.out.expect(f"{pattern}|(?P<panic>{PANIC})", start, timeout)
        except RigError as error:
            raise RigError(f"{error}\n{self.describe_silence()}") from None
        if match["panic"]:
            self.process.out.wait_for_end(2)
            raise RigError(f"the guest panicked:\n{self.process.out.tail(80)}")
        return match

    def wait_for_shell(self, start=0, timeout=DEADLINE):
        """`sh` does this by itself. After a reboot, call it with what `send` returned."""
        prompt = self.expect(r"test guest ready[\s\S]*?# ", start, timeout)
        self.send("stty -echo; set +m; PS1= PS2=; dmesg -n 1; echo shell-$((6 * 7))")
        self.expect(r"shell-42\r*\n", prompt.end(), timeout)
        self._has_shell = True
        self._has_transfer_driver = False

    def send(self, line):
        """Types a line without waiting. Returns the console's position, for `expect`."""
        position = len(self.process.out.data)
        try:
            self.process.write(line + "\n")
        except BrokenPipeError:
            raise RigError(f"the guest is gone:\n{self.process.report()}") from None
        return position

    def sh(self, command, timeout=DEADLINE):
        """Runs a command in the guest's one shell, so variables and jobs last. Returns a Result."""
        if not self._has_shell:
            self.wait_for_shell()
        number = next(self._numbers)
        start = self.send(f"{assign_in_lines('rig_command', command)}; echo '<'{number}'<'; "
                          f"command eval \"$rig_command\" </dev/null; echo '>'{number}'>'$?")
        begin = self.expect(rf"<{number}<\r*\n", start, timeout)
        end = self.expect(rf">{number}>(\d+)\r*\n", begin.end(), timeout)
        output = self.process.out.text(begin.end(), end.start())
        return Result(output.removesuffix("\n"), int(end[1]))

    def out(self, command, timeout=DEADLINE):
        """The output of a command that must succeed."""
        output, status = self.sh(command, timeout)
        if status:
            raise RigError(f"status {status} in the guest from {command}\n{output}")
        return output

    def workload(self, arguments, timeout=DEADLINE):
        """Runs tests/guest's program to its end. Returns its JSON lines."""
        return [json.loads(line)
                for line in self.out(f"workload {arguments}", timeout).splitlines()]

    def start_workload(self, arguments):
        """Starts `calls --endless` or `sleepers`, and waits until it is under way."""
        return Background(self, arguments, f"/tmp/workload{next(self._numbers)}")

    def load_disk_drivers(self):
        """`fetch` and `put` do this by themselves. Call it first if the module list matters."""
        if not self._has_transfer_driver:
            self.out("for m in virtio_pci virtio_mmio virtio_blk; do modprobe -q $m; done; "
                     f"until [ -b {self._transfer_device} ]; do sleep 0.1; done")
            self._has_transfer_driver = True

    def fetch(self, command, timeout=DEADLINE):
        """The standard output of a command as bytes, through a disk: for megabytes."""
        self.load_disk_drivers()
        size = self.out(f"{{ {command}\n}} >/tmp/transfer && dd if=/tmp/transfer bs=1M conv=fsync "
                        f"of={self._transfer_device} status=none && stat -c %s /tmp/transfer && "
                        "rm /tmp/transfer", timeout)
        with open(self._transfer_file, "rb") as file:
            return file.read(int(size.split()[-1]))

    def put(self, path, data):
        """Creates an executable file in the guest."""
        self.load_disk_drivers()
        with open(self._transfer_file, "r+b") as file:
            file.write(data)
        path = shlex.quote(path)
        self.out(f"blockdev --flushbufs {self._transfer_device} && "
                 f"dd if={self._transfer_device} of={path} bs=1M count={(len(data) >> 20) + 1} "
                 f"status=none && truncate -s {len(data)} {path} && chmod +x {path}")

    def assert_clean_log(self):
        """No warning, oops or stall: on the console and, while the guest runs, in its dmesg."""
        def look(flags):
            """A whole log takes so long on a nested guest's console that it can starve a timer."""
            search = f"dmesg | grep -E {flags} {shlex.quote(PROBLEM.pattern)}"
            return self.console + (self.sh(search).output if self.process.status is None else "")

        problems = log_problems(look(""))
        if problems:
            log = look("-B 2 -A 60")
            raise RigError(f"the guest's log has {problems}:\n{log[log.find(problems[0]):][:6000]}")

    def power_off(self, timeout=DEADLINE):
        """Returns the exit status of `process`. The console shows warnings on the way down."""
        self.out("dmesg -n 5")
        self.send("poweroff -f")
        return self.process.wait(timeout)

    def close(self):
        if self.process:
            self.process.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

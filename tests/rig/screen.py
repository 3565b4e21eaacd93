"""A command on a real terminal, and what a terminal emulator that is not ours shows of it."""

import fcntl
import os
import select
import struct
import termios

import pyte

from .process import Process, RigError, wait_until

ENTER, LEAVE = b"\033[?1049h", b"\033[?1049l"


class Screen(pyte.Screen):
    """pyte lacks the two sequences that scroll by several lines."""

    def _scroll(self, count, edge, step):
        line, self.cursor.y = self.cursor.y, (self.margins or (0, self.lines - 1))[edge]
        for _ in range(count or 1):
            step()
        self.cursor.y = line

    def scroll_up(self, count=1):
        self._scroll(count, 1, self.index)

    def scroll_down(self, count=1):
        self._scroll(count, 0, self.reverse_index)


class Stream(pyte.ByteStream):
    csi = {**pyte.ByteStream.csi, "S": "scroll_up", "T": "scroll_down"}


class Terminal:
    """`data` is all that was written to it. The shell stays, or the end would hang it up."""

    def __init__(self, *command, columns=100, lines=24):
        self._keyboard, self._line = os.openpty()
        self._screen = Screen(columns, lines)
        self._stream = Stream(self._screen)
        self.data = b""
        self.resize(columns, lines)
        self._settings = termios.tcgetattr(self._line)
        name = os.ttyname(self._line)
        script = (f'trap : INT; exec 3>&1 <{name} >{name}; "$@" 2>&1 3>&-; echo "status $?" >&3; '
                  "exec sleep 1000")
        self.shell = Process("sh", "-c", script, "sh", *command,
                             env={"TERM": "screen", "LC_ALL": "C.UTF-8", "COLUMNS": 33})

    def resize(self, columns, lines):
        self._screen.resize(lines, columns)
        fcntl.ioctl(self._keyboard, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def lines(self):
        """Once nothing has been written for a moment, so that no frame is half drawn."""
        while select.select([self._keyboard], [], [], 0.05)[0]:
            chunk = os.read(self._keyboard, 1 << 16)
            self.data += chunk
            self._stream.feed(chunk)
        return [line.rstrip() for line in self._screen.display]

    def wait_for(self, condition, what):
        """Returns the lines of a screen for which the condition holds."""
        def look():
            lines = self.lines()
            assert "status" not in self.shell.stdout or condition(lines), "\n".join(lines)
            return condition(lines) and lines

        try:
            return wait_until(look, what)
        except RigError as error:
            raise RigError("\n".join([str(error), *self.lines()])) from None

    def child(self):
        with open(f"/proc/{self.shell.pid}/task/{self.shell.pid}/children") as children:
            return int(children.read())

    def wait(self):
        """The command's status, once it has left no process and the terminal is as it was."""
        wait_until(lambda: self.lines() and self.shell.family() == [self.shell.pid] and
                   "status" in self.shell.stdout, "the command and its helpers to end")
        self.lines()
        assert termios.tcgetattr(self._line) == self._settings
        assert self.data.count(ENTER) == self.data.count(LEAVE) > 0
        assert not self._screen.cursor.hidden
        return int(self.shell.stdout.split()[-1])

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.shell.close()
        os.close(self._keyboard)
        os.close(self._line)

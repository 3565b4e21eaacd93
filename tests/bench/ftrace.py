"""The guest's own ftrace, as the peer. Nothing reads its buffer, which is in its favour."""

import contextlib
import re

from measuring import Failure

TRACEFS = "/sys/kernel/tracing"


class Ftrace:
    def __init__(self, guest):
        self.guest = guest
        self._numbers = {}
        self.sh("echo nop >current_tracer")

    def sh(self, command):
        return self.guest.out(f"cd {TRACEFS} && {command}")

    def look_up(self, *functions):
        """A filter that is set by name takes a second under emulation; by number it is quick."""
        words = " ".join(f"-e {function}" for function in functions)
        for line in self.sh(f"grep -nxF {words} available_filter_functions").splitlines():
            number, function = line.split(":")
            self._numbers[function] = number

    def only(self, function):
        """The command that limits the instance in the current folder to a function."""
        return f"echo {self._numbers[function]} >set_ftrace_filter"

    def written(self):
        """How many records the main buffer has taken."""
        stats = self.sh("cat per_cpu/cpu*/stats")
        return sum(map(int, re.findall(r"^(?:entries|overrun): (\d+)", stats, re.MULTILINE)))

    @contextlib.contextmanager
    def _recording(self, on, off, at_least):
        self.sh(f"echo >trace && {on}")
        yield
        if (written := self.written()) < at_least:
            raise Failure(f"ftrace wrote {written} records after '{on}', not {at_least}")
        self.sh(off)

    def tracer(self, name, function=None, at_least=1):
        """For the length of a block, on one function or on all."""
        choice = self.only(function) if function else "echo >set_ftrace_filter"
        return self._recording(f"{choice} && echo {name} >current_tracer",
                               "echo nop >current_tracer", at_least)

    def events(self, *names, at_least):
        return self._recording(f"echo {' '.join(names)} >set_event", "echo >set_event", at_least)

    def stacks(self, function, at_least):
        """It writes two records for a call."""
        return self._recording(
            f"{self.only(function)} && echo function >current_tracer && "
            "echo 1 >options/func_stack_trace",
            "echo 0 >options/func_stack_trace && echo nop >current_tracer", 2 * at_least)

    def kprobe(self, definition, at_least):
        return self._recording(
            f"echo 'p:peer {definition}' >kprobe_events && echo 1 >events/kprobes/enable",
            "echo 0 >events/kprobes/enable && echo >kprobe_events", at_least)

    def all_events(self):
        """What `trace-cmd start -e all` does."""
        return self._recording("echo 1 >events/enable", "echo 0 >events/enable", 1)

    def instances(self, numbers, command):
        """Runs a command in each of these instances, and creates those that are missing."""
        self.sh(f"(for i in {' '.join(map(str, numbers))}; do mkdir -p instances/$i && "
                f"cd instances/$i && {command} && cd ../.. || exit; done)")

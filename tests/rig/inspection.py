"""What vmm reads from a guest without running code in it, and what the guest says of the same."""

import contextlib
import re

from . import schema
from .process import RigError, wait_until
from .vmm import of_type, parse_jsonl, run

KINDS = {"--ps": "task", "--lsmod": "module", "--dmesg": "log", "--stacks": "stack",
         "--list": "function"}

# In the monitor's dump of a vCPU's registers.
USER_MODE = {"arm64": r"EL0t", "riscv64": r"\bpc +0000(?!00008)", "x86_64": r"CPL=3"}
WIDEST_CPU = {"arm64": "max,pauth-impdef=on", "riscv64": "rv64", "x86_64": "max"}


def inspect(guest, flag, *arguments):
    """The JSON objects that one of --ps, --lsmod, --dmesg, --stacks and --list prints."""
    vmm = run("--qmp", guest.qmp, "--format", "jsonl", flag, *arguments)
    if vmm.status != 0:
        raise RigError(vmm.report())
    return of_type(parse_jsonl(vmm.stdout), KINDS[flag])


def lines_of(guest, *arguments):
    """All the JSON objects that vmm prints, held against the schema."""
    lines = parse_jsonl(text_of(guest, "--json", *arguments))
    schema.check_lines(lines)
    return lines


def text_of(guest, *arguments):
    vmm = run("--qmp", guest.qmp, *arguments)
    if vmm.status != 0:
        raise RigError(vmm.report())
    return vmm.stdout


def frames_of_top(lines):
    """Each frame is a list of lines, from its `system` line on."""
    starts = [at for at, line in enumerate(lines) if line["type"] == "system"]
    return [lines[start:end] for start, end in zip(starts, [*starts[1:], None])]


def files_said(guest, patterns):
    """The bytes of many files by their paths, read by one process. Those that vanish are empty."""
    data = guest.fetch(f"head -v -c 16384 {patterns} 2>/dev/null; true")
    _, *parts = re.split(rb"\n?==> (\S+) <==\n", data)
    return {path.decode(): contents for path, contents in zip(parts[::2], parts[1::2])}


def modules_seen(guest):
    return [(module["name"], module["size"], module["references"], module["state"],
             int(module["address"], 16)) for module in inspect(guest, "--lsmod")]


def modules_said(guest):
    rows = [line.split() for line in guest.out("cat /proc/modules").splitlines()]
    return [(row[0], int(row[1]), int(row[2]), row[4].lower(), int(row[5], 16)) for row in rows]


def log_seen(guest):
    """In the form of `dmesg -r`, which repeats a record's prefix on each of its lines."""
    return [f"<{8 * record['facility'] + record['level']}>"
            f"[{record['ts'] // 10**9:5}.{record['ts'] % 10**9 // 1000:06}] {line}"
            for record in inspect(guest, "--dmesg") for line in record["message"].split("\n")]


def log_said(guest):
    return guest.fetch("dmesg -r -s 8000000").decode().splitlines()


def frames_of(stack):
    return list(zip(stack["stack"], stack["stack_offsets"]))


def frames_in(text):
    """The frames in /proc/PID/stack or a logged trace, less those that the kernel only guesses."""
    return [(name, int(offset, 16)) for name, offset in
            re.findall(r"(?<!\?) ([\w.]+)\+0x(\w+)/0x\w+(?: \[\w+\])?\s*$", text, re.MULTILINE)]


def start_sleeper(guest):
    """Returns the pid of a process that is asleep in nanosleep."""
    return int(guest.out("sleep 10000 & until grep -q nanosleep /proc/$!/stack; do :; done;"
                         " echo $!"))


def start_crowd(guest, sleepers, restless=False):
    """Returns the pid of tests/programs/crowd.c, which must be in the guest, once it is ready."""
    return int(guest.out(
        f"rm -f /tmp/crowd; crowd {sleepers} {'restless' * restless} >/tmp/crowd & "
        "until [ -s /tmp/crowd ]; do sleep 0.1; done; echo $!"))


@contextlib.contextmanager
def pauses_of(guest):
    """Yields a list that then gets the seconds of each pause, by QEMU's STOP and RESUME events."""
    def times_of(name):
        return [event["timestamp"]["seconds"] + event["timestamp"]["microseconds"] / 10**6
                for event in guest.monitor.received[first:] if event.get("event") == name]

    guest.monitor.state()
    first, pauses = len(guest.monitor.received), []
    yield pauses
    wait_until(lambda: guest.monitor.state() == "running", "the guest to run again")
    pauses += [end - start for start, end in zip(times_of("STOP"), times_of("RESUME"))]


def uptime_said(guest):
    return float(guest.out("cat /proc/uptime").split()[0])


def stop_in_user_mode(guest, cpus):
    """With a spinning sh on the first CPU or the first two. The shell stays on the first."""
    def caught():
        guest.monitor.call("stop")
        registers = guest.monitor.human("info registers -a")
        if len(re.findall(USER_MODE[guest.kernel.arch], registers)) == cpus:
            return True
        guest.monitor.call("cont")
        return False

    guest.out(f"taskset -p 1 $$; for cpu in $(seq {cpus}); do "
              "taskset $cpu sh -c '>/tmp/spins$$; while :; do :; done' & "
              "until [ -e /tmp/spins$! ]; do sleep 0.1; done; done")
    wait_until(caught, "vCPUs in user mode")


def panic(guest, cpu=0):
    return guest.send(f"dmesg -n 7; taskset {1 << cpu:x} sh -c 'echo c >/proc/sysrq-trigger'")

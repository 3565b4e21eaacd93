"""What --triage and --top cost in a large guest that QEMU runs as usual, with private RAM."""

import statistics

import rig
from measuring import Failure, core_percent, kernel, seconds, settle
from rig import inspection
from rig.programs import put_program
from rig.screen import Terminal
from table import Row

TASKS = 1000
ROUNDS = 5
WATCHED_SECONDS = 10


def triage_seconds(guest):
    elapsed, vmm = seconds(lambda: rig.run("--qmp", guest.qmp, "--triage", "--json"))
    lines = rig.parse_jsonl(vmm.stdout)
    if vmm.status or lines[0]["processes"] < TASKS or rig.of_type(lines, "notice"):
        raise Failure(f"the page is not whole: {vmm.report()}")
    return elapsed


def screen_percent(guest):
    with Terminal(rig.VMM, "--qmp", guest.qmp, "--top", lines=50) as terminal:
        terminal.wait_for(lambda lines: "processes" in lines[1], "a frame")
        percent = core_percent(terminal.shell, WATCHED_SECONDS, terminal.lines)
        terminal.type("q")
        if terminal.wait():
            raise Failure("--top has failed")
    return percent


def json_percent(guest):
    with rig.Process(rig.VMM, "--qmp", guest.qmp, "--top", "--json") as vmm:
        vmm.out.expect('"task"')
        percent = core_percent(vmm, WATCHED_SECONDS)
        if vmm.stop() or vmm.stdout.count('"type":"task"') < TASKS * WATCHED_SECONDS:
            raise Failure(f"frames are missing: {vmm.report()}")
    return percent


def rows(arch):
    with rig.PlainGuest(kernel(arch), memory="8G") as guest:
        put_program(guest, "crowd")
        crowd = inspection.start_crowd(guest, TASKS)
        settle(guest)
        what = f"8 GiB and {TASKS:,} tasks"
        yield Row(f"`--triage`, {what}", statistics.median(
            triage_seconds(guest) for _ in range(ROUNDS)), "s", at_most=1)
        yield Row(f"`--top` on a terminal, {what}", screen_percent(guest), "% of a core", at_most=3)
        yield Row(f"`--top --json`, {what}", json_percent(guest), "% of a core", at_most=3)
        guest.out(f"kill {crowd}; wait {crowd}; true")
        guest.start_workload(f"sleepers --count {TASKS}")
        yield Row("The same, if each task runs in every second", json_percent(guest), "% of a core",
                  at_most=3)
        guest.assert_clean_log()

"""How runs end: statuses, reports, signals, reboots and migration."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

import rig
from rig import schema
from rig.tracing import code_of

PROBE = "ksys_readahead"
CRASH = "echo c >/proc/sysrq-trigger"


def ending(vmm):
    """The reason, once the status and the last line are seen to agree."""
    status = vmm.wait()
    end = vmm.events()[-1]
    assert (end["type"], end["status"]) == ("end", status)
    return end["reason"], status


def report_of(vmm):
    """The report's log as text, and the functions on its stacks."""
    lines = rig.read_jsonl(f"{vmm.output}.report.jsonl")
    schema.check_lines([lines[0], *lines[-4:]])
    stacks = rig.of_type(lines, "stack")
    assert [stack["vcpu"] for stack in stacks] == [0, 1]
    return ("\n".join(line["message"] for line in rig.of_type(lines, "log")),
            {name for stack in stacks for name in stack["stack"]})


def called(vmm):
    return [event["fn"] for event in rig.of_type(vmm.events(), "entry")]


@rig.on_kernels("x86_64-trixie", long=rig.ALL)
@pytest.mark.parametrize("seconds", [0, pytest.param(-1, marks=pytest.mark.long, id="restart")])
def test_a_panic_is_noticed_without_a_console(kernel, seconds):
    with rig.LaunchedGuest(kernel, "--console", "none", "--flight", "16K",
                           "--trace", "ksys_readahead,*sysrq*", append=f"panic={seconds}",
                           run=f"workload calls --count 5000; {CRASH}") as guest:
        assert ending(guest.vmm) == ("panic", 3)
        calls = called(guest.vmm)
        assert calls[0] == PROBE and len(calls) < 1000
        assert "write_sysrq_trigger" in calls[-5:] and calls[-1] == "sysrq_handle_crash"
        log, functions = report_of(guest.vmm)
        assert "sysrq triggered crash" in log and "sysrq_handle_crash" in functions
        assert guest.console == ""


def assert_ends_with_a_panic_before_the_gate(launch, kernel, seconds):
    """Linux panics at too many words for init as soon as it has a console."""
    words = " ".join(f"w{number}" for number in range(40))
    with launch(kernel, "--trace", PROBE, append=f"panic={seconds} {words}") as guest:
        assert ending(guest.vmm) == ("panic", 3)
        assert "the guest panicked: Kernel panic - not syncing: Too many boot" in guest.vmm.stderr
        assert "vmm: tracing" not in guest.vmm.stderr
        assert "Too many boot" in Path(f"{guest.vmm.output}.report.jsonl").read_text()


@rig.on_kernels("arm64-trixie", "x86_64-trixie", long=rig.ALL)
@pytest.mark.parametrize("seconds", [0, -1], ids=["halt", "restart"])
def test_a_panic_before_the_tracers_are_armed_ends_the_run(kernel, seconds):
    assert_ends_with_a_panic_before_the_gate(rig.LaunchedGuest, kernel, seconds)


@rig.on_kernels(long=["arm64-trixie", "riscv64-trixie", "x86_64-trixie"])
@pytest.mark.parametrize("seconds", [0, -1], ids=["halt", "restart"])
def test_so_does_one_on_our_vmm(kernel, seconds):
    assert_ends_with_a_panic_before_the_gate(rig.KvmGuest, kernel, seconds)


@pytest.mark.parametrize("flags, append, reason, status", [
    ([], " ".join(f"w{number}" for number in range(40)), "panic", 3),
    (["--timeout", "0.1s"], "quiet", "timeout", 4)], ids=["panic", "timeout"])
def test_no_earlier_trace_stays_beside_an_early_report(kernel, tmp_path, flags, append, reason,
                                                       status):
    paths = [tmp_path / f"old.{kind}" for kind in ("jsonl", "txt", "dat", "perfetto.json")]
    for path in paths:
        path.write_text("an earlier run")
    vmm = rig.run("--kernel", kernel.vmlinuz, "--trace", PROBE, "--append", append, *flags,
                  *(word for path in paths for word in ("-o", path)))
    assert vmm.status == status
    assert not [path for path in paths if b"an earlier run" in path.read_bytes()]
    start, *_, end = lines = rig.read_jsonl(paths[0])
    schema.check_lines(lines)
    assert (start["type"], start["tracers"], end["reason"]) == ("start", [], reason)


@pytest.mark.parametrize("level, words", [("warn", "WARNING: "), ("oops", "Internal error: Oops")])
def test_a_kernel_report_fails_the_run_on_request(kernel, level, words):
    # RCU warns about that fan-out. Later, an initcall follows the null pointer to /sys/kernel.
    faults = "rcutree.rcu_fanout_leaf=1 initcall_blacklist=ksysfs_init"
    with rig.LaunchedGuest(kernel, "--fail-on", level, run="true", append=faults) as guest:
        assert ending(guest.vmm) == (level, 5)
        log, _ = report_of(guest.vmm)
        assert "---[ end trace" in log.partition(words)[2]


def test_a_launched_guest_times_out(kernel):
    with rig.LaunchedGuest(kernel, "--timeout", "2s", output=False) as guest:
        assert guest.vmm.wait() == 4
        assert "stacks follow" in guest.vmm.stderr


def test_a_launched_guest_is_followed_through_a_reboot(kernel):
    with rig.LaunchedGuest(kernel, "--on-reboot", "continue", "--trace", PROBE) as guest:
        reboot_between_calls(guest, guest.vmm)
        check_calls_around_reboot(guest.finish())


def test_a_reboot_ends_a_launched_run(kernel):
    with rig.LaunchedGuest(kernel, "--trace", PROBE,
                           run="workload calls --count 3 --cpu 0; reboot -f") as guest:
        assert ending(guest.vmm) == ("reboot", 0)
        assert called(guest.vmm) == [PROBE] * 3


def reboot_between_calls(guest, vmm):
    guest.workload("calls --count 3 --cpu 0")
    guest.wait_for_shell(guest.send("reboot -f"))
    rig.wait_until(lambda: rig.of_type(vmm.events(), "notice", kind="reboot"), "the notice")
    guest.workload("calls --count 4 --cpu 0")
    assert "unnoticed" not in vmm.stderr


def check_calls_around_reboot(events):
    schema.check_lines(events)
    assert [event["args"]["offset"] if event["type"] == "entry" else "kernel" for event in events
            if event["type"] in ("entry", "kernel")] == [0, 1, 2, "kernel", 0, 1, 2, 3]
    assert rig.of_type(events, "summary")[0]["hits"] == 7


@pytest.fixture
def guest(shared_guest):
    """The shared guest, which must be running and unpatched after the test."""
    before = code_of(shared_guest, PROBE)
    yield shared_guest
    assert shared_guest.monitor.state() == "running"
    assert code_of(shared_guest, PROBE) == before


def test_an_attached_guest_outlives_every_ending(guest):
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        with guest.attach("--trace", PROBE) as vmm:
            vmm.send_signal(number)
            assert ending(vmm) == ("signal", 0)
    with guest.attach("--trace", PROBE, "--duration", "100ms") as vmm:
        assert ending(vmm) == ("duration", 0)
    with guest.attach("--trace", PROBE, "--limit", "2") as vmm:
        guest.workload("calls --count 5")
        assert ending(vmm) == ("limit", 0)
    with guest.attach("--trace", PROBE, "--timeout", "3s", wait=False) as vmm:
        assert vmm.wait() == 4


def test_a_hangup_ends_no_run_under_nohup(guest):
    with guest.attach("--trace", PROBE, "--limit", "2", program=("nohup", rig.VMM)) as vmm:
        vmm.send_signal(signal.SIGHUP)
        guest.workload("calls --count 5")
        assert ending(vmm) == ("limit", 0)


def test_a_reader_that_leaves_ends_the_run(guest):
    reader, writer = os.pipe()
    with guest.attach("--trace", PROBE, output=False, stdout=writer) as vmm:
        os.close(writer)
        os.close(reader)
        guest.workload("calls --count 5")
        assert vmm.wait() == 0


def test_a_reader_that_stalls_does_not_keep_the_guest_patched(guest):
    before = code_of(guest, PROBE)
    reader, writer = os.pipe()
    with guest.attach("--trace", PROBE, output=False, stdout=writer) as vmm, open(reader):
        os.close(writer)
        guest.workload("calls --count 5000")
        assert code_of(guest, PROBE) != before
        assert vmm.stop() == 0
        assert "cut short" in vmm.stderr


def test_a_full_disk_fails_the_run(guest):
    failed = rig.run("--qmp", guest.qmp, "--trace", PROBE, "-o", "/dev/full", "--format", "jsonl")
    assert failed.status == 1 and "No space left" in failed.stderr


def test_the_guest_runs_on_during_ctrl_z(guest):
    # The kernel ignores SIGTSTP in a process group that has no parent in its session.
    with rig.Process("bash", "-c", 'set -m; "$@" & echo $! >&2; wait -f $!', "bash", rig.VMM,
                     "--qmp", guest.qmp, "--trace", PROBE, "--count", "--format", "jsonl",
                     stdin=subprocess.DEVNULL) as shell:
        pid = int(shell.err.expect(r"^(\d+)$")[1])
        shell.err.expect("^vmm: tracing")
        os.kill(pid, signal.SIGTSTP)
        rig.wait_until(lambda: "\nState:\tT" in Path(f"/proc/{pid}/status").read_text(), "a stop")
        guest.workload("calls --count 5 --cpu 0")
        os.kill(pid, signal.SIGCONT)
        os.kill(pid, signal.SIGINT)
        shell.wait()
        events = rig.parse_jsonl(shell.stdout)
    assert (rig.of_type(events, "count")[0]["count"], events[-1]["status"]) == (5, 0)


def test_tables_are_written_at_intervals(guest, tmp_path):
    metrics = tmp_path / "calls.prom"
    with guest.attach("--trace", PROBE, "--count", "--interval", "100ms", "--label", "site=lab",
                      "-o", metrics) as vmm:
        for total in 7, 14:
            guest.workload("calls --count 7 --cpu 0")
            rig.wait_until(lambda: rig.of_type(vmm.events(), "count", count=total) and
                           f"}} {total}\n" in metrics.read_text(), f"a count of {total}")
        assert 'site="lab"' in metrics.read_text()
        assert vmm.stop() == 0


def test_cleanup_removes_what_a_killed_vmm_left(guest):
    with guest.attach("--trace", PROBE) as vmm:
        vmm.stop(signal.SIGKILL)
    for words in "restored", "nothing to clean up":
        done = rig.run("--qmp", guest.qmp, "--cleanup")
        assert done.status == 0 and words in done.stderr


def test_a_migration_is_left_alone(guest):
    def migration():
        return guest.monitor.call("query-migrate")["status"]

    guest.monitor.call("migrate-set-parameters", {"max-bandwidth": 4096})
    with guest.attach("--trace", PROBE) as vmm:
        guest.monitor.call("migrate", uri="exec:cat >/dev/null")
        try:
            assert ending(vmm) == ("migration", 0)
            assert "migration" in vmm.stderr
            refused = rig.run("--qmp", guest.qmp, "--trace", PROBE)
            assert refused.status == 1 and "migrat" in refused.stderr
            assert migration() in ("setup", "active")
        finally:
            guest.monitor.call("migrate_cancel")
    rig.wait_until(lambda: migration() == "cancelled", "the migration to end")
    guest.assert_clean_log()


@rig.on_kernels("arm64-trixie", long=rig.ONE_PER_CPU)
def test_an_attached_guest_is_followed_through_a_reboot_and_to_a_panic(kernel):
    with rig.RestoredGuest(kernel) as guest:
        with guest.attach("--trace", PROBE) as vmm:
            reboot_between_calls(guest, vmm)
            assert vmm.stop() == 0
            check_calls_around_reboot(vmm.events())
        guest.assert_clean_log()

        with guest.attach("--trace", PROBE) as vmm:
            start = guest.send(f"echo -1 >/proc/sys/kernel/panic; {CRASH}")
            assert ending(vmm) == ("panic", 3)
            assert "sysrq triggered crash" in report_of(vmm)[0]
        guest.wait_for_shell(guest.process.out.expect("sysrq triggered crash", start).end())

        with guest.attach("--trace", "*", "--flight", "64K", "--on-full", "wait",
                          "--max-overhead", "100") as vmm:
            guest.send(CRASH)
            assert ending(vmm) == ("panic", 3)
            assert "sysrq_handle_crash" in called(vmm)
            assert "sysrq triggered crash" in report_of(vmm)[0]
        with guest.attach(socket=True) as vmm:
            assert vmm.client().call("status")["state"] == "panicked"
            assert vmm.stop() == 0

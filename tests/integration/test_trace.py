"""`vmm --trace` on launched stock kernels, against the workload and the guest's own accounts."""

import re
import signal
from collections import Counter
from types import SimpleNamespace

import pytest

import rig
from rig import oracles
from rig.tracing import syscall

CALLS_PER_CPU = 50_000
RING, HYPERCALL, COUNT, INITCALLS = 1, 2, 3, 4

each_layout = rig.on_kernels("arm64-bookworm", "riscv64-trixie", "x86_64-trixie-backports",
                             long=rig.ALL)


def summary_of(events, tracer=1):
    (summary,) = rig.of_type(events, "summary", tracer=tracer)
    assert summary["hits"] == summary["delivered"] + summary["filtered"] + summary["lost"]
    return summary


@pytest.fixture(scope="module", params=[2000, pytest.param(CALLS_PER_CPU, marks=pytest.mark.long)])
def hypercalls(request):
    """For each CPU. Each needs a core for the vCPU and one for vmm, or waits for its turn."""
    return request.param


@pytest.fixture(scope="module")
def boot(kernel, hypercalls):
    """One boot for several tests. Each path has its own function, since a site has one path."""
    with rig.LaunchedGuest(kernel,
                           "--trace", "ksys_read", "--via", "ring",
                           "--trace", "ksys_write", "--via", "hypercall",
                           "--trace", "ksys_readahead", "--count",
                           "--trace", "do_one_initcall",
                           append="initcall_debug log_buf_len=4M", socket=True) as guest:
        run = SimpleNamespace(kernel=kernel, calls={
            RING: CALLS_PER_CPU, HYPERCALL: hypercalls, COUNT: CALLS_PER_CPU})
        run.workers = {
            tracer: guest.workload(f"calls --call {call} --count {run.calls[tracer]} --comm known",
                                   timeout=4 * rig.DEADLINE)
            for tracer, call in ((RING, "read"), (HYPERCALL, "write"), (COUNT, "readahead"))}
        run.initcalls = guest.fetch("dmesg | grep '] calling .* @ 1$'").decode()
        run.symbols = oracles.Symbols(guest)
        run.traceable = oracles.traceable_functions(guest, run.symbols)
        run.sites = guest.vmm.client().call("functions.list", pattern="*")
        run.events = guest.finish()
    return run


@each_layout
def test_the_output_is_framed_by_start_and_end(boot):
    start, end = boot.events[0], boot.events[-1]
    assert (start["type"], start["version"]) == ("start", 1)
    assert (start["arch"], start["kernel"]) == (boot.kernel.arch, boot.kernel.release)
    assert (end["type"], end["reason"], end["status"]) == ("end", "poweroff", 0)


@each_layout
@pytest.mark.parametrize("tracer, function", [(RING, "ksys_read"), (HYPERCALL, "ksys_write")],
                         ids=["ring", "hypercall"])
def test_known_calls_give_exactly_their_events(boot, tracer, function):
    entries, calls = rig.of_type(boot.events, "entry", tracer=tracer), boot.calls[tracer]
    assert [worker["cpu"] for worker in boot.workers[tracer]] == [0, 1]
    assert sum(entry["comm"] == "known" for entry in entries) == 2 * calls
    for worker in boot.workers[tracer]:
        assert worker["outcomes"] == {"EBADF": calls}
        own = [entry for entry in entries if entry["tid"] == worker["tid"]]
        assert len(own) == calls
        for sequence, entry in enumerate(own):
            # Here fd is an unsigned int, and the sequence number travels as a pointer.
            arguments = entry["args"]
            assert (entry["fn"], entry["cpu"], entry["pid"], entry["comm"]) == (
                function, worker["cpu"], worker["pid"], "known")
            assert (arguments["fd"], int(arguments["buf"], 16), arguments["count"]) == (
                worker["fd"] + 2**32, sequence, worker["tid"])
        times = [entry["ts"] for entry in own]
        assert times == sorted(times)
        # On x86-64 it is reached by tail calls.
        assert {entry["caller"] for entry in own} == {
            "do_syscall_64" if boot.kernel.arch == "x86_64"
            else syscall(boot.kernel, function.removeprefix("ksys_"))}
    summary = summary_of(boot.events, tracer)
    assert (summary["delivered"], summary["lost"], summary["complete"]) == (len(entries), 0, True)


@each_layout
def test_times_are_on_the_guests_monotonic_clock(boot):
    slack = 1_000_000
    for tracer in (RING, HYPERCALL):
        for worker in boot.workers[tracer]:
            own = rig.of_type(boot.events, "entry", tracer=tracer, tid=worker["tid"])
            assert worker["start_ns"] - slack <= own[0]["ts"]
            assert own[-1]["ts"] <= worker["end_ns"] + slack


@each_layout
def test_known_calls_are_counted_exactly(boot):
    assert [worker["calls"] for worker in boot.workers[COUNT]] == [CALLS_PER_CPU] * 2
    assert [(row["key"], row["count"]) for row in rig.of_type(boot.events, "count")] == [
        ({"fn": "ksys_readahead"}, 2 * CALLS_PER_CPU)]
    assert summary_of(boot.events, COUNT)["hits"] == 2 * CALLS_PER_CPU
    assert not rig.of_type(boot.events, "entry", tracer=COUNT)


@each_layout
def test_initcalls_equal_the_guests_log(boot):
    logged = re.findall(r"calling  ([\w.]+)\+0x0/", boot.initcalls)
    traced = [boot.symbols.name_of(int(entry["args"]["fn"], 16))
              for entry in rig.of_type(boot.events, "entry", tracer=INITCALLS, pid=1)]
    assert len(logged) > 300
    assert traced == logged


@each_layout
def test_sites_equal_the_guests_own_list(boot):
    core = [(site["fn"], int(site["address"], 16)) for site in boot.sites if "module" not in site]
    ours = Counter(boot.symbols.name_of(address) for _, address in core)
    assert len(boot.traceable) > 30_000
    assert (ours - boot.traceable, boot.traceable - ours) == ({}, {})
    assert [name for name, address in core
            if name not in boot.symbols.names[boot.symbols.start_of(address)]] == []


@rig.on_kernels(*rig.ONE_PER_CPU, long=rig.ALL)
@pytest.mark.usually_on("arm64")
def test_counting_every_function_survives_a_whole_boot(kernel):
    with rig.LaunchedGuest(kernel, "--trace", "*", "--count") as guest:
        workers = guest.workload("calls --count 1000")
        events = guest.finish()
    counts = {row["key"].get("fn"): row["count"] for row in rig.of_type(events, "count")}
    assert counts["ksys_readahead"] == 1000 * len(workers)
    assert counts["do_one_initcall"] > 300
    assert counts["kernel_power_off"] == 1
    assert len(counts) > 3000
    assert summary_of(events)["complete"]


def test_text_goes_to_standard_output_and_the_console_to_its_file(kernel, tmp_path):
    done = rig.run("--kernel", kernel.vmlinuz, "--initrd", kernel.initrd,
                   "--append", 'quiet run="workload calls --count 3 --cpu 1 --comm known"',
                   "--console", tmp_path / "console",
                   "--trace", "ksys_read*", "--exclude", "ksys_read")
    assert done.status == 0
    calls = [line for line in done.stdout.splitlines() if "known" in line]
    assert [re.search(r"ksys_readahead\(fd ?= ?-1001, offset ?= ?(\d)", line)[1]
            for line in calls] == ["0", "1", "2"]
    assert "ksys_read(" not in done.stdout and '"outcomes"' not in done.stdout
    assert '"outcomes":{"EBADF":3}' in (tmp_path / "console").read_text()
    assert re.search(r"^vmm: tracing", done.stderr, re.MULTILINE)


@rig.on_kernels("riscv64-trixie")
def test_riscv64_is_traced_behind_qemus_own_firmware(kernel):
    done = rig.run("--kernel", kernel.vmlinuz, "--initrd", kernel.initrd, "--cpus", "1",
                   "--append", 'quiet run="workload calls --count 3"', "--console", "none",
                   "--format", "jsonl", "--trace", "ksys_readahead")
    entries = rig.of_type(rig.parse_jsonl(done.stdout), "entry")
    assert (done.status, [entry["args"]["offset"] for entry in entries]) == (0, [0, 1, 2])


def test_list_prints_sites_with_prototypes(kernel):
    done = rig.run("--kernel", kernel.vmlinuz, "--list", "ksys_read*", "--format", "jsonl")
    assert done.status == 0
    functions = rig.of_type(rig.parse_jsonl(done.stdout), "function")
    assert sorted(function["fn"] for function in functions) == ["ksys_read", "ksys_readahead"]
    assert all("size_t count" in function["prototype"] for function in functions)


@rig.on_kernels("x86_64-bookworm", long=rig.ONE_PER_CPU)
def test_the_first_durations_after_the_boot_are_right(kernel):
    """An x86-64 guest's clock loses time while it boots, which says nothing of its rate."""
    with rig.LaunchedGuest(kernel, "--trace", "hrtimer_nanosleep", "--ret",
                           "--if", 'comm == "napper"') as guest:
        sleep, = guest.workload("sleep --ms 100 --count 1 --comm napper")
        returned, = rig.of_type(guest.finish(), "return")
    assert 100e6 * 0.99 < returned["duration"] < sleep["ns"] * 1.01


def test_the_last_limit_ends_the_run(kernel):
    with rig.LaunchedGuest(kernel, "--trace", "ksys_readahead", "--limit", "7",
                           run="workload calls --endless --cpu 0") as guest:
        assert guest.vmm.wait() == 0
        entries = rig.of_type(guest.vmm.events(), "entry")
    assert [entry["args"]["offset"] for entry in entries] == list(range(7))


def test_a_small_ring_loses_no_call(kernel):
    with rig.LaunchedGuest(kernel, "--ring-size", "64K", "--on-full", "wait",
                           "--trace", "ksys_readahead", "--via", "ring") as guest:
        guest.workload(f"calls --count {CALLS_PER_CPU}")
        events = guest.finish()
    summary = summary_of(events)
    assert summary["hits"] == summary["delivered"] == 2 * CALLS_PER_CPU
    assert len(rig.of_type(events, "entry")) == 2 * CALLS_PER_CPU and summary["complete"]


def test_a_duration_ends_the_run(kernel):
    with rig.LaunchedGuest(kernel, "--duration", "500ms", "--trace", "vfs_write") as guest:
        assert guest.vmm.wait() == 0
        assert guest.vmm.events()[-1]["reason"] == "duration"


def test_a_signal_finishes_the_output_first(kernel):
    with rig.LaunchedGuest(kernel, "--trace", "ksys_readahead") as guest:
        guest.workload("calls --count 10")
        assert guest.vmm.stop(signal.SIGTERM) == 128 + signal.SIGTERM
        events = guest.vmm.events()
    assert len(rig.of_type(events, "entry")) == 20
    assert events[-1]["type"] == "end"


def test_a_killed_vmm_leaves_whole_lines_and_no_guest(kernel):
    """`stop` fails if any process is left."""
    with rig.LaunchedGuest(kernel, "--trace", "*") as guest:
        guest.vmm.wait_for_tracing()
        rig.wait_until(lambda: guest.vmm.output.stat().st_size > 1 << 20, "some output")
        guest.vmm.stop(signal.SIGKILL)
        events = guest.vmm.events()
    assert len(events) > 1000 and events[-1]["type"] != "end"


@rig.on_kernels("x86_64-trixie", long=rig.ALL)
def test_qemu_10_gives_the_same_calls(kernel):
    with rig.LaunchedGuest(kernel, "--backend", "qemu", "--trace", "ksys_readahead",
                           env=rig.qemu10()) as guest:
        workers = guest.workload("calls --count 1000")
        events = guest.finish()
    for worker in workers:
        assert [entry["args"] for entry in rig.of_type(events, "entry", cpu=worker["cpu"])] == [
            {"fd": worker["fd"], "offset": n, "count": worker["tid"]} for n in range(1000)]

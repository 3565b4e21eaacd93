"""One boot on each CPU writes every format, and each format's own reader must find the workload."""

from types import SimpleNamespace

import pytest

import rig
from rig import formats

pytestmark = rig.on_kernels("arm64-trixie", long=rig.ONE_PER_CPU)

CALLS = 25
ENDINGS = ("txt", "dat", "perfetto.json", "folded", "prom")
HOSTILE = b'a"b;c\n\x1b[m \\\xff'
IN_JSON = HOSTILE.decode(errors="backslashreplace")
IN_SHELL = "\"$(printf '%s')\"" % "".join(f"\\{byte:03o}" for byte in HOSTILE)
TRACERS = [
    ["--trace", "ksys_readahead", "--stack"],
    ["--trace", "ksys_readahead", "--count", "--by", "comm,fd", "--name", "ahead"],
    ["--trace", "common_nsleep*", "--graph", "hrtimer_nanosleep,schedule",
     "--if", 'comm == "napper"'],
    ["--trace", "hrtimer_nanosleep", "--hist", "duration", "--by", "comm"],
    ["--trace", "do_sys_openat2", "--ret", "--show", "filename", "--if", 'filename ~ "/tmp/a*"'],
    ["--trace", "tp:sched_process_exec"],
]


@pytest.fixture(scope="module")
def run(kernel, tmp_path_factory):
    paths = {ending: tmp_path_factory.mktemp("formats") / f"out.{ending}" for ending in ENDINGS}
    outputs = [word for path in paths.values() for word in ("-o", path)]
    tracers = [word for tracer in TRACERS for word in tracer]
    with rig.LaunchedGuest(kernel, *tracers, *outputs, "--label", "rack=a4") as guest:
        workers = guest.workload(f"calls --count {CALLS} --comm {IN_SHELL}")
        sleeps = guest.workload("sleep --ms 20 --count 3 --comm napper")
        opened = guest.workload(f"open /tmp/{IN_SHELL}")
        events = guest.finish()
    return SimpleNamespace(paths=paths, workers=workers, sleeps=sleeps, opened=opened,
                           events=events)


def test_json_lines_keep_hostile_names(run):
    assert {event["comm"] for event in rig.of_type(run.events, "entry", tracer=1)} == {IN_JSON}
    failed, = rig.of_type(run.events, "return", tracer=5, pid=run.opened[0]["pid"])
    assert (failed["show"], failed["err"]) == ({"filename": f"/tmp/{IN_JSON}"}, "ENOENT")


def test_text_has_a_line_for_each_call(run):
    lines = run.paths["txt"].read_bytes().decode().splitlines()
    assert all(line.isprintable() for line in lines)
    for worker in run.workers:
        call = f"ksys_readahead(fd={worker['fd']}, "
        assert sum(call in line for line in lines) == CALLS
    assert any(r'(dfd=-100, filename="/tmp/a\"b;c\n\x1b[m \\\xff", ' in line for line in lines)


def test_trace_cmd_prints_calls_and_trees(run):
    lines = formats.report(run.paths["dat"])
    for worker in run.workers:
        calls = [line for line in lines if (line.tid, line.event) == (worker["tid"], "function")]
        assert [(line.cpu, line.text.split()[0]) for line in calls] == [
            (worker["cpu"], "ksys_readahead")] * CALLS
        assert worker["start_ns"] - 10**6 < calls[0].ts < calls[-1].ts < worker["end_ns"] + 10**6
    napper = run.sleeps[0]["pid"]
    tree = formats.graph(line for line in lines if line.tid == napper)
    assert tree[0].startswith("common_nsleep") and tree[1] == "  hrtimer_nanosleep() {"
    assert sum(line.startswith("    schedule()") for line in tree) == 3 and tree[-1] == "}"
    assert [f"old_pid={napper}" in line.text for line in lines
            if (line.tid, line.event) == (napper, "sched_process_exec")] == [True]


def test_perfetto_has_the_calls_on_their_tracks(run):
    events = formats.perfetto(run.paths["perfetto.json"])
    names = {event["tid"]: event["args"]["name"] for event in events
             if event["name"] == "thread_name"}
    for worker in run.workers:
        assert names[worker["tid"]] == IN_JSON
        assert [event["args"]["args"]["offset"] for event in events
                if (event["tid"], event["name"]) == (worker["tid"], "ksys_readahead")] == list(
                    range(CALLS))
    slices = [event for event in events if event["name"] == "hrtimer_nanosleep"]
    assert len(slices) == len(run.sleeps)
    for event, sleep in zip(slices, run.sleeps):
        assert event["tid"] == sleep["pid"] and 19e6 < event["dur"] * 1000 < sleep["ns"] * 1.01


def test_folded_stacks_add_up(run):
    stacks = formats.folded(run.paths["folded"])
    ahead = {frames: count for frames, count in stacks.items()
             if frames.endswith(("sys_readahead;ksys_readahead", "do_syscall_64;ksys_readahead"))}
    assert sum(ahead.values()) == CALLS * len(run.workers)
    assert all(frames.startswith('a"b\\x3bc\\n\\x1b[m_\\\\\\xff;') for frames in ahead)
    asleep = sum(ns for frames, ns in stacks.items() if "hrtimer_nanosleep" in frames)
    assert 3 * 19e6 < asleep < sum(sleep["ns"] for sleep in run.sleeps) * 1.01


def test_promtool_accepts_the_metrics(run):
    samples = formats.metrics(run.paths["prom"])
    for worker in run.workers:
        assert formats.metric(samples, "exotrace_calls_total", name="ahead", rack="a4",
                              fd=str(worker["fd"])) == [CALLS]
    sleeps = "exotrace_duration_seconds_bucket"
    assert formats.metric(samples, sleeps, comm="napper", le="0.016777215") == [0]
    assert formats.metric(samples, sleeps, comm="napper", le="+Inf") == [3]
    assert formats.metric(samples, "exotrace_lost_total") == [0] * len(TRACERS)

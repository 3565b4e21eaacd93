"""A second vmm traces through the one that holds the guest."""

import os
import signal

import pytest

import rig
from rig import formats, schema
from rig.tracing import EXACT

PROBE = "ksys_readahead"


@pytest.fixture
def holder(shared_guest, tmp_path):
    with shared_guest.attach(*EXACT, "--trace", PROBE, "--count", "--interval", "100ms",
                             "-o", tmp_path / "holder.prom", socket=True) as vmm:
        yield vmm
        if vmm.status is None:
            assert vmm.stop() == 0


def test_its_json_lines_are_those_of_a_run_of_its_own(shared_guest, holder, tmp_path):
    arguments = ("--trace", PROBE, "--ret", "--trace", PROBE, "--by", "comm", "--name", "visit",
                 "--label", "who=me")

    def trace():
        with shared_guest.attach(*arguments) as vmm:
            shared_guest.workload("calls --count 5 --cpu 0 --comm probe")
            assert vmm.stop() == 0
            return vmm.events(), vmm.stderr

    def outline(events):
        """The holder numbers the tracers."""
        first = events[0]["tracers"][0]["id"]
        return [(event["type"], event.get("tracer", first) - first, *map(event.get, (
            "kernel", "labels", "fn", "err", "key", "count", "hits", "complete", "reason",
            "status"))) for event in events]

    through, said = trace()
    assert f"through the vmm at {holder.socket}" in said
    schema.check_lines(through)
    assert len(rig.of_type(through, "return", err="EBADF")) == 5
    assert 0 < rig.of_type(through, "entry")[0]["ts"] - through[0]["ts"] < rig.DEADLINE * 1e9
    assert [row["id"] for row in holder.client().call("tracer.list")] == [1]
    assert holder.stop() == 0
    assert {event.get("tracer") for event in holder.events()} == {None, 1}
    assert formats.metric(formats.metrics(tmp_path / "holder.prom"), "exotrace_calls_total") == [5]
    alone, said = trace()
    assert "through" not in said and outline(through) == outline(alone)


def test_text_ends_at_a_limit_or_a_duration(shared_guest, holder):
    with shared_guest.attach("--trace", PROBE, "--limit", "3", "--wait", output=False) as vmm:
        shared_guest.workload("calls --count 5 --cpu 0")
        assert vmm.wait() == 0
    assert vmm.stdout.count(f"{PROBE}(fd=-1000") == 3 and vmm.stdout.endswith("-- end: limit\n")
    done = rig.run("--qmp", shared_guest.qmp, "--trace", PROBE, "--count", "--duration", "100ms")
    assert done.status == 0 and done.stdout.endswith("-- end: duration\n")


def test_calls_that_it_was_too_slow_for_are_a_gap(shared_guest, holder):
    calls = 80000
    with shared_guest.attach("--trace", PROBE) as vmm:
        vmm.send_signal(signal.SIGSTOP)
        shared_guest.workload(f"calls --count {calls} --cpu 0")
        holder.client().call("tracer.list")
        vmm.send_signal(signal.SIGCONT)
        assert vmm.stop() == 0
        events = vmm.events()
    [summary], seen = rig.of_type(events, "summary"), len(rig.of_type(events, "entry"))
    assert seen < calls and not summary["complete"]
    assert (summary["delivered"], summary["lost"]) == (seen, calls - seen)


def test_the_reader_of_a_named_pipe_gets_it_all(shared_guest, holder, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with rig.Process("cat", tmp_path / "pipe") as reader:
        done = rig.run("--qmp", shared_guest.qmp, "--trace", PROBE, "--duration", "100ms",
                       "-o", tmp_path / "pipe")
        assert (done.status, reader.wait()) == (0, 0)
    assert reader.stdout.endswith("-- end: duration\n")


def test_what_a_client_cannot_have_is_refused_by_name(shared_guest, holder, tmp_path):
    kept = tmp_path / "kept.txt"
    kept.write_text("old\n")
    for flags, named in [
        (["--flight", "1M"], "--flight"), (["--max-overhead", "50"], "--max-overhead"),
        (["--fail-on", "warn"], "--fail-on"), (["--socket", "mine"], "--socket"),
        (["-o", "out.dat"], "-o out.dat"), (["--format", "folded"], "--format folded"),
        (["-o", "a.txt", "-o", "b.txt"], "a second -o"),
    ]:
        done = rig.run("--qmp", shared_guest.qmp, "--trace", PROBE, *flags, cwd=tmp_path)
        assert done.status == 1 and f"cannot do {named} for us" in done.stderr
        assert f"process {holder.pid}, socket {holder.socket}" in done.stderr
        assert "end that vmm first" in done.stderr
    for flags, said in [(["--override", "0", "--allow-writes"], "holds the guest (process"),
                        (["--trace", "vfs_raed"], "vfs_read")]:
        done = rig.run("--qmp", shared_guest.qmp, "--trace", PROBE, *flags, "-o", kept)
        assert done.status == 1 and said in done.stderr
    assert kept.read_text() == "old\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["holder.prom", "kept.txt"]
    client = holder.client()
    rig.wait_until(lambda: len(client.call("tracer.list")) == 1, "the failed run's tracer to go")


@pytest.mark.parametrize("blow", [signal.SIGTERM, signal.SIGKILL], ids=lambda blow: blow.name)
def test_a_holder_that_leaves_fails_the_run(shared_guest, holder, blow):
    with shared_guest.attach("--trace", PROBE, "--count") as vmm:
        holder.stop(blow)
        assert vmm.wait() == 1 and "the vmm that h" in vmm.stderr
        assert vmm.events()[-1] == {"type": "end", "reason": "error", "status": 1}


def test_so_does_a_client_that_detaches_its_tracer(shared_guest, holder):
    with shared_guest.attach("--trace", PROBE, "--count") as vmm:
        holder.client().call("tracer.detach", id=2)
        assert vmm.wait() == 1 and "has detached our tracers" in vmm.stderr


def test_one_that_needs_the_guest_for_itself_waits_its_turn(shared_guest, holder):
    with shared_guest.attach("--wait", "--trace", PROBE, socket=True, wait=False) as vmm:
        vmm.err.expect(f"^vmm: waiting: another vmm .process {holder.pid}")
        assert holder.stop() == 0
        vmm.wait_for_tracing()
        assert vmm.stop() == 0


def test_a_file_of_flags_reads_as_people_save_it(shared_guest, tmp_path):
    flags = tmp_path / "web1.conf"
    flags.write_bytes(f"\ufeff# don't mind this\r\n--trace {PROBE} \\\r\n"
                      "\t--if 'comm == \"a #b\"' # nor this\r\n\r\n--name=mine".encode())
    with shared_guest.attach("--flags", flags, "--count") as vmm:
        vmm.wait_for_tracing()
        for comm, count in ("'a #b'", 3), ("other", 4):
            shared_guest.workload(f"calls --count {count} --cpu 0 --comm {comm}")
        assert vmm.stop() == 0
        assert rig.of_type(vmm.events(), "summary", name="mine", delivered=3, filtered=4)
    for text, said in [("\n--trace 'open", "web1.conf:2: a quote is not closed"),
                       ("--trase x", "web1.conf: unknown"), (f"--flags {flags}", "given twice")]:
        flags.write_text(text)
        done = rig.run("--qmp", shared_guest.qmp, "--flags", flags)
        assert done.status == 2 and said in done.stderr


def test_the_guests_panic_ends_both(shared_guest, holder):
    """It ends the guest, so it comes last."""
    with shared_guest.attach("--trace", PROBE, output=False) as vmm:
        shared_guest.send("echo c >/proc/sysrq-trigger")
        assert (vmm.wait(), holder.wait()) == (3, 3)
    assert "sysrq triggered crash" in vmm.stderr and "-- end: panic" in vmm.stdout

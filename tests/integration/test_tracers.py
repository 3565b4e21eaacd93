"""Many tracers on one attached guest, and those that change it: overrides, redirects, handlers."""

import itertools
import json
from collections import Counter

import pytest

import rig
from rig.process import BUILD
from rig.tracing import EXACT, code_of, syscall, traced

pytestmark = rig.each_cpu

FAIL_EVERY = f"{BUILD}/handlers/fail_every.so"
ANCESTRY = f"{BUILD}/handlers/ancestry.so"
SLOWEST = f"{BUILD}/handlers/slowest.so"
ACCESSORS = f"{BUILD}/rig/handlers/accessors.so"
WATCHED = ["ksys_readahead", "ksys_write", "ksys_read", "do_init_module", "machine_restart"]
SPARSE = 4096


def read_sites(guest):
    return code_of(guest, *WATCHED, syscall(guest.kernel, "readahead"))


def start(guest, *flags):
    """A handler can be named over the socket only if the command line has named it."""
    handlers = [word for handler in (FAIL_EVERY, ANCESTRY, SLOWEST, ACCESSORS)
                for word in ("--handler", handler)]
    return guest.attach(*flags, *EXACT, *handlers, socket=True)


@pytest.fixture
def vmm(shared_guest):
    before = read_sites(shared_guest)
    with start(shared_guest, "--allow-writes") as vmm:
        yield vmm
        assert vmm.client().call("callsites.list") == []
        assert read_sites(shared_guest) == before
        assert vmm.stop() == 0
    shared_guest.assert_clean_log()


def paths(tracer):
    return {site["fn"]: site["path"] for site in tracer.client.call("callsites.list")}


def outcomes(workers):
    return sum((Counter(worker["outcomes"]) for worker in workers), Counter())


@pytest.mark.parametrize("visits", [50, pytest.param(200, marks=pytest.mark.long)])
@pytest.mark.usually_on("x86_64")
def test_tracers_that_stay_lose_nothing_while_another_comes_and_goes(shared_guest, vmm, visits):
    outer = syscall(shared_guest.kernel, "readahead")
    visitors = itertools.cycle([
        {"functions": ["ksys_readahead", "ksys_write"], "count": True},
        {"functions": ["ksys_readahead", outer], "via": "hypercall", "count": True},
        {"functions": ["ksys_readahead"], "hist": "duration"},
        {"functions": ["ksys_readahead"], "count": True, "by": ["current->tgid"]},
        {"functions": [outer, "ksys_read"], "if": "duration > 10s"},
    ])
    with (traced(vmm, "ksys_readahead", outer, count=True) as counter,
          traced(vmm, "ksys_readahead", hist="offset", by=["fd"], when="fd == -1001") as adder,
          traced(vmm, "ksys_readahead", "ksys_write", ret=True,
                 when=f"(count > 0) && (arg1 & {SPARSE - 1}) == 0 && comm == \"load\"") as lister):
        load = shared_guest.start_workload("calls --endless --comm load")
        with vmm.client() as visitor:
            seen = [visitor.call("tracer.detach", id=visitor.call("tracer.attach", spec)["id"])
                    for spec in itertools.islice(visitors, visits)]
        workers = load.stop()
    total = sum(worker["calls"] for worker in workers)
    assert sum(summary["hits"] > 0 for summary in seen) > 20
    assert outcomes(workers) == {"EBADF": total}
    assert {row["key"]["fn"]: row["count"] for row in counter.of("count")} == {
        "ksys_readahead": total, outer: total}
    calls = workers[1]["calls"]
    assert [(row["count"], row["sum"]) for row in adder.of("hist")] == [
        (calls, calls * (calls - 1) // 2)]
    assert adder.summary["filtered"] == workers[0]["calls"]
    for worker, kind in itertools.product(workers, ("entry", "return")):
        events = lister.of(kind, fn="ksys_readahead", tid=worker["tid"])
        assert [event["args"]["offset"] for event in events] == [*range(0, worker["calls"], SPARSE)]
    assert all(tracer.summary["complete"] for tracer in (counter, adder, lister))


def test_a_site_takes_the_cheapest_path_that_serves_its_tracers(shared_guest, vmm):
    with traced(vmm, "ksys_readahead", count=True) as first:
        assert paths(first) == {"ksys_readahead": "count"}
        with traced(vmm, "ksys_readahead") as second:
            assert paths(first) == {"ksys_readahead": "ring"}
            with traced(vmm, "ksys_readahead", show=["cgroup"]) as third:
                assert first.client.call("callsites.list")[0]["tracers"] == [
                    first.id, second.id, third.id]
                assert paths(first) == {"ksys_readahead": "hypercall"}
                shared_guest.workload("calls --count 1")
            assert paths(first) == {"ksys_readahead": "ring"}
            shared_guest.workload("calls --count 10")
        assert paths(first) == {"ksys_readahead": "count"}
        shared_guest.workload("calls --count 100")
    assert [tracer.summary["delivered"] for tracer in (first, second, third)] == [222, 22, 2]


def test_an_override_fails_the_chosen_process_exactly_as_often_as_asked(shared_guest, vmm):
    bystander = shared_guest.start_workload("calls --endless --comm bystander --cpu 0")
    with traced(vmm, "ksys_readahead", override="-EXDEV", limit=501, ret=True,
                when='comm == "victim"') as tracer:
        victims = shared_guest.workload("calls --count 1000 --threads --comm victim")
    assert outcomes(victims) == {"EXDEV": 501, "EBADF": 1499}
    assert set(outcomes(bystander.stop())) == {"EBADF"}
    assert Counter(event["err"] for event in tracer.of("return")) == {"EXDEV": 501}


def test_a_redirected_function_runs_its_replacement(shared_guest, vmm, kernel):
    function, replacement = syscall(kernel, "readahead"), syscall(kernel, "getppid")
    # Such a site keeps half of its call to ftrace_caller for good, and so reaches nothing else.
    bound = kernel.arch == "riscv64" and "CONFIG_DYNAMIC_FTRACE_WITH_CALL_OPS" in kernel.config
    path = "redirect" if bound else "direct"
    with traced(vmm, "ksys_readahead", count=True) as body:
        with traced(vmm, function, redirect=replacement) as redirect:
            assert paths(redirect)[function] == path
            assert outcomes(shared_guest.workload("calls --count 10")) == {"ok": 20}
            with traced(vmm, function, ret=True) as watcher:
                assert outcomes(shared_guest.workload("calls --count 5")) == {"ok": 10}
            assert paths(redirect)[function] == path
        with traced(vmm, function, redirect=replacement, limit=3):
            assert outcomes(shared_guest.workload("calls --count 2")) == {"ok": 3, "EBADF": 1}
    shell = int(shared_guest.out("echo $$"))
    assert body.summary["hits"] == 1
    assert len(watcher.of("return")) == 10
    assert all(event["ret"] > shell for event in watcher.of("return"))


def test_what_cannot_be_done_is_refused_and_changes_nothing(vmm, kernel):
    client = vmm.client()
    outer = syscall(kernel, "readahead")
    for spec, words in [
        ({"functions": ["ksys_readahead"], "redirect": "ksys_read"}, "prototypes differ"),
        ({"functions": [outer], "redirect": outer}, "lead back"),
        ({"functions": [outer], "redirect": "no_such_function"}, "no function"),
        ({"functions": ["ksys_read"], "override": "0", "if": "ret < 0"}, "outcome"),
        ({"functions": ["tp:sched_switch"], "override": "0"}, "tracepoint"),
        ({"functions": ["ksys_read", "ksys_raed"]}, "ksys_read"),
        ({"functions": ["ksys_read"], "show": ["str(buf)"], "via": "ring"}, "--via ring"),
        ({"functions": ["ksys_read"], "exclude": ["*"]}, "leaves no function"),
        ({"functions": ["ksys_read"], "handler": f"{FAIL_EVERY}:never"}, "N,ERRNO"),
    ]:
        with pytest.raises(rig.RpcError, match=words):
            client.call("tracer.attach", spec)
    assert client.call("tracer.list") == []


def reports(tracer, kind):
    return [json.loads(event["message"]) for event in tracer.events if event.get("kind") == kind]


def test_a_handler_reads_and_changes_a_call(shared_guest, vmm, kernel):
    with traced(vmm, "ksys_readahead", handler=ACCESSORS) as tracer:
        (worker,) = shared_guest.workload("calls --count 4 --cpu 1")
    # The fourth call gets file descriptor 0, which is open and cannot be read ahead.
    assert worker["outcomes"] == {"EBADF": 1, "EPERM": 1, "ENOENT": 1, "EINVAL": 1}
    entries, returns = reports(tracer, "entry"), reports(tracer, "return")
    assert [(entry["fd"], entry["offset"]) for entry in entries] == [
        (-1001, 0), (-1001, 1), (-1001, 2), (0, 3)]
    assert [report["ret"] for report in returns] == [-9, -1, -2, -22]
    for report in entries + returns:
        assert (report["cpu"], report["pid"], report["tid"], report["ip"], report["refused"]) == (
            1, worker["pid"], worker["tid"], "ksys_readahead", 0)
        assert report["caller"] in (syscall(kernel, "readahead"), "do_syscall_64")
    assert [entry["sp"] for entry in entries] == [report["sp"] for report in returns]

    with traced(vmm, syscall(kernel, "readahead"),
                handler=f"{ACCESSORS}:{syscall(kernel, 'getppid')}"):
        assert outcomes(shared_guest.workload("calls --count 3")) == {"ok": 6}


def test_the_example_handlers(shared_guest, vmm):
    with traced(vmm, "ksys_readahead", handler=f"{FAIL_EVERY}:10,5") as failing:
        assert outcomes(shared_guest.workload("calls --count 100")) == {"EIO": 20, "EBADF": 180}
    assert sum(event.get("kind") == "failed" for event in failing.events) == 20
    assert failing.summary["delivered"] == 200

    with traced(vmm, "ksys_readahead", handler=ANCESTRY) as family:
        shared_guest.workload("calls --count 1 --cpu 0 --comm child")
    (chain,) = [event["message"] for event in family.events if event.get("kind") == "ancestry"]
    assert chain.startswith("child < workload < sh < ") and chain.endswith(" < init")

    with traced(vmm, "hrtimer_nanosleep", handler=SLOWEST, via="ring") as timing:
        (sleep,) = shared_guest.workload("sleep --ms 30 --comm napper")
    (words,) = [notice["message"].split() for notice in timing.notices
                if notice["kind"] == "handler"]
    assert words[:5] == ["slowest:", "hrtimer_nanosleep", "in", "napper", f"({sleep['pid']}),"]
    assert 29e6 < int(words[5]) < sleep["ns"] * 1.05


def test_nothing_changes_the_guest_without_allow_writes(shared_guest):
    with start(shared_guest) as vmm:
        for spec in ({"override": "0"}, {"redirect": "ksys_readahead"}):
            with pytest.raises(rig.RpcError, match="--allow-writes"):
                vmm.client().call("tracer.attach", spec, functions=["ksys_readahead"])
        with traced(vmm, "ksys_readahead", handler=ACCESSORS) as tracer:
            assert outcomes(shared_guest.workload("calls --count 4 --cpu 0")) == {"EBADF": 4}
        assert [entry["refused"] for entry in reports(tracer, "entry")] == [0, -1, 0, -1]
        assert vmm.stop() == 0

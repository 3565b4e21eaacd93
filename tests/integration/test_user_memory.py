"""Conditions and values in user pages that the page tables do not give at a call's entry."""

import pytest

import rig
from rig.process import BUILD
from rig.programs import put_program
from rig.tracing import syscall, traced

pytestmark = rig.on_kernels("arm64-trixie", "x86_64-trixie", long=rig.ALL)

OPEN = "do_sys_openat2"
NAME = "/proc/version"
MATCHES = 'dfd == -77 && filename ~ "/proc/*"'
FAIL_EVERY = f"{BUILD}/handlers/fail_every.so"
RESIDENT = ["touched", "cached", "data", "protected", "huge"]


@pytest.fixture(scope="module")
def guest(kernel):
    with rig.LaunchedGuest(kernel, "--allow-writes", "--handler", FAIL_EVERY,
                           socket=True) as guest:
        put_program(guest, "cold_names")
        guest.out("modprobe brd rd_nr=2 rd_size=8192 && mkswap /dev/ram1 && swapon /dev/ram1")
        yield guest
        guest.finish()


def opens(guest, state, count, name=NAME):
    """How many have succeeded. A new page can be swapped out only by the CPU that wrote it."""
    return int(guest.out(f"taskset 1 cold_names open {state} {name} {count}"))


def terms(tracer):
    return [tracer.summary[key] for key in ("delivered", "lost", "in_flight", "complete")]


def names(tracer, kind="entry"):
    return [event["show"]["filename"] for event in tracer.of(kind)]


@pytest.mark.parametrize("state", ["cached", "disk", "swapped"])
def test_every_cold_name_is_matched_shown_and_counted(guest, state):
    with (traced(guest.vmm, OPEN, when=MATCHES, show=["filename"]) as matched,
          traced(guest.vmm, OPEN, when="dfd == -77", show=["filename"]) as shown,
          traced(guest.vmm, OPEN, when="dfd == -77", count=True, by=["filename"]) as counted,
          traced(guest.vmm, OPEN, when=MATCHES, hist="filename[1]") as sampled):
        assert opens(guest, state, 20) == 20
        assert opens(guest, state, 3, "/init") == 3
    assert names(matched) == [NAME] * 20 and not matched.of("return")
    assert names(shown) == [NAME] * 20 + ["/init"] * 3
    assert {row["key"]["filename"]: row["count"]
            for row in counted.of("count")} == {NAME: 20, "/init": 3}
    assert sampled.of("hist")[-1]["sum"] == 20 * ord("p")
    assert [terms(tracer) for tracer in (matched, shown, counted, sampled)] == [
        [delivered, 0, 0, True] for delivered in (20, 23, 23, 20)]


def test_returns_trees_and_limits_wait_for_the_name(guest):
    with (traced(guest.vmm, OPEN, when=MATCHES, show=["filename"], ret=True) as returns,
          traced(guest.vmm, OPEN, when=MATCHES, show=["filename"], graph=["fd_install"]) as trees,
          traced(guest.vmm, OPEN, when="dfd == -77", show=["filename"], limit=4) as first,
          traced(guest.vmm, OPEN, when=MATCHES, limit=3) as matches,
          traced(guest.vmm, OPEN, when="dfd == -77 && ret >= 0", show=["filename"]) as late):
        assert opens(guest, "disk", 2, "/init") == 2
        assert opens(guest, "disk", 5) == 5
    assert names(returns) == names(returns, "return") == [NAME] * 5
    assert [(event["type"], event["fn"]) for event in trees.events if "fn" in event] == 5 * [
        ("entry", OPEN), ("entry", "fd_install"), ("return", "fd_install"), ("return", OPEN)]
    assert names(first) == ["/init"] * 2 + [NAME] * 2
    assert names(late) == ["/init"] * 2 + [NAME] * 5
    assert [terms(tracer) for tracer in (returns, trees, first, matches, late)] == [
        [delivered, 0, 0, True] for delivered in (5, 10, 4, 3, 7)]


def test_a_root_inside_a_tree_shows_its_name_too(guest):
    outer = syscall(guest.kernel, "openat")
    with traced(guest.vmm, outer, OPEN, when='comm == "cold_names"', show=["filename"],
                graph=["fd_install"]) as tracer:
        assert opens(guest, "swapped", 3) == 3
    inner = tracer.of("entry", fn=OPEN, depth=1)
    assert [event["show"]["filename"] for event in inner
            if event["args"]["dfd"] == -77] == [NAME] * 3


def test_the_rest_of_an_expression_keeps_what_it_read_at_the_entry(guest):
    with traced(guest.vmm, "vfs_write", when='count == 5 && buf ~ "/proc/*" && *pos == 0',
                show=["buf[*pos + 1]", "*pos", "*pos + 0 * ret"]) as tracer:
        assert guest.out(f"cold_names write disk {NAME} 3").strip() == "3"
    assert [event["show"] for event in tracer.of("return")] == 3 * [
        {"buf[*pos + 1]": ord("p"), "*pos": 0, "*pos + 0 * ret": 5}]


@pytest.mark.parametrize("state", RESIDENT)
def test_a_resident_page_is_read_before_the_call_runs(guest, state):
    with traced(guest.vmm, OPEN, when=MATCHES, show=["filename"], override="-EPERM") as tracer:
        assert opens(guest, state, 3) == 0
    assert names(tracer) == [NAME] * 3 and terms(tracer) == [3, 0, 0, True]
    assert state != "huge" or int(guest.out("grep thp_fault_alloc /proc/vmstat").split()[1]) >= 3


def test_what_must_act_before_the_page_is_there_counts_the_call_as_lost(guest):
    with (traced(guest.vmm, OPEN, when=MATCHES, override="-EPERM") as override,
          traced(guest.vmm, OPEN, when=MATCHES, handler=f"{FAIL_EVERY}:1") as handler,
          traced(guest.vmm, OPEN, when=MATCHES) as watcher):
        assert opens(guest, "disk", 4) == 4
    assert terms(override) == terms(handler) == [0, 4, 0, False]
    assert {gap["cause"] for gap in override.of("lost")} == {"page not resident"}
    assert terms(watcher) == [4, 0, 0, True]


def test_a_handler_runs_once_for_a_call_that_is_read_again(guest):
    with traced(guest.vmm, OPEN, when="dfd == -77", show=["filename"],
                handler=f"{FAIL_EVERY}:2") as tracer:
        assert opens(guest, "disk", 6) == 3
    assert names(tracer).count(NAME) == 3 and terms(tracer) == [6, 0, 0, True]


def test_null_is_an_answer_and_a_bad_pointer_is_none(guest):
    with (traced(guest.vmm, OPEN, when=MATCHES) as listed,
          traced(guest.vmm, OPEN, when="dfd == -77", hist="filename[0]") as sampled):
        assert opens(guest, "null", 2) + opens(guest, "fresh", 3) + opens(guest, "unmapped", 5) == 0
    assert terms(listed) == [0, 5, 0, False] and terms(sampled) == [3, 5, 0, False]
    assert [(gap["cause"], gap["count"]) for gap in listed.of("lost")] == 5 * [
        ("unreadable memory", 1)]
    assert sum(gap["count"] for gap in sampled.of("lost")) == 5


def test_a_call_that_does_not_return_is_not_forgotten(guest):
    guest.out("mkfifo /tmp/fifo")
    with (traced(guest.vmm, OPEN, when='dfd == -77 && filename ~ "/tmp/*"') as undecided,
          traced(guest.vmm, OPEN, when="dfd == -77", show=["filename", "dfd"]) as shown):
        guest.out("cold_names open disk /tmp/fifo 1 >/tmp/opened & "
                  "until grep -qs fifo_open /proc/$!/stack; do sleep 0.1; done")
    assert guest.out(": >/tmp/fifo; wait; cat /tmp/opened").split()[-1] == "1"
    assert terms(undecided) == [0, 1, 0, False] and terms(shown) == [1, 0, 0, True]
    [entry] = shown.of("entry")
    assert entry["show"]["dfd"] == -77
    assert entry["show"]["filename"]["error"].startswith("page not resident")


def test_the_next_programs_memory_does_not_stand_in_after_an_exec(guest):
    first = {"x86_64": "di", "arm64": "regs[0]", "riscv64": "orig_a0"}[guest.kernel.arch]
    name = f"str(((struct pt_regs *)arg0)->{first})"
    with traced(guest.vmm, syscall(guest.kernel, "execve"), when='comm == "cold_names"',
                show=[name]) as tracer:
        guest.out("cold_names exec cached /bin/true 1; cold_names exec disk /bin/true 1")
    cached, from_disk = (event["show"][name] for event in tracer.of("entry"))
    assert cached == "/bin/true" and from_disk["error"].startswith("page not resident")

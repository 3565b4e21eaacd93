"""Returns, call trees, conditions, histograms, stacks and tracepoints, on one boot for each CPU."""

import random
import re
import shlex
from collections import Counter
from operator import itemgetter
from types import SimpleNamespace

import pytest

import rig
from rig.tracing import traced

pytestmark = rig.on_kernels("arm64-trixie", "riscv64-trixie", "x86_64-trixie", long=rig.ALL)

TRACING = "/sys/kernel/tracing"


@pytest.fixture(scope="module")
def guest(kernel):
    with rig.LaunchedGuest(kernel, socket=True) as guest:
        guest.vmm.client().call("status")
        guest.out("true")
        yield guest
        guest.finish()


def graph_of_the_guest(guest, function, command):
    """Each call of `function` as a list of (depth, name), by the guest's function_graph."""
    guest.out(f"cd {TRACING}; echo 0 >tracing_on; echo {function} >set_graph_function; "
              "echo function_graph >current_tracer; "
              "for o in irqs cpu duration overhead; do echo 0 >options/funcgraph-$o; done")
    guest.out(f"echo 1 >tracing_on; workload {command}; echo 0 >tracing_on")
    text = guest.fetch("cat per_cpu/cpu0/trace").decode()
    guest.out("echo nop >current_tracer; echo >set_graph_function; echo 1 >tracing_on; cd /")
    lines = re.findall(r"^( *)([\w.]+)\(.*\)(?:;| \{)", text, re.MULTILINE)
    # The trace may begin in the middle of a tree.
    lines = lines[[name for _, name in lines].index(function):]
    margin = min(len(indent) for indent, _ in lines)
    return split_trees(((len(indent) - margin) // 2, name) for indent, name in lines)


def split_trees(calls):
    trees = []
    for depth, name in calls:
        if depth == 0:
            trees.append([])
        trees[-1].append((depth, name))
    return [tuple(tree) for tree in trees]


def usual(trees):
    """Cold caches make some calls differ."""
    return Counter(trees).most_common(1)[0][0]


def calls_of(events, tracer):
    """The whole trees that a tracer has sent so far, each with its `start` and `end`."""
    calls, tree = [], []
    for event in list(events):
        if event.get("tracer") == tracer.id and event["type"] == "entry":
            tree.append((event["depth"], event["fn"]))
        elif event.get("tracer") == tracer.id and event["type"] == "return" and not event["depth"]:
            calls.append(SimpleNamespace(tree=tuple(tree), start=event["ts"] - event["duration"],
                                         end=event["ts"]))
            tree = []
    return calls


def interrupted(calls, ticks):
    """The trees that a timer tick fell into, unless the task then gave up its CPU."""
    times = [tick["ts"] for tick in rig.of_type(list(ticks.client.events), "entry")]
    return [call.tree for call in calls if any(call.start < time < call.end for time in times)
            and not any("schedule" in name for _, name in call.tree)]


@pytest.mark.usually_on("arm64")
def test_a_call_tree_equals_function_graphs_with_or_without_an_interrupt(guest, kernel):
    root, command = "do_sys_openat2", "open" + " /no/such" * 100 + " --comm opener"
    when, rounds = 'comm == "opener"', 0
    # On its way out, an interrupt calls such functions with a preempt count that does not show it.
    few = ["*idle_cpu*", "*softirq*", "tick_*", "path_openat"]
    guest.out("taskset -p 1 $$")
    try:
        # The guest's own trees begin an interrupt with this function, even with funcgraph-irqs off.
        theirs = usual(tree for tree in graph_of_the_guest(guest, root, command)
                       if all(name != "irq_enter_rcu" for _, name in tree))
        with (traced(guest.vmm, "update_process_times", when=when) as ticks,
              traced(guest.vmm, root, graph=few, when=when) as sparse,
              traced(guest.vmm, root, graph=["*"], when=when, on_full="wait") as full):
            while len(interrupted(calls_of(full.client.events, full), ticks)) < 8:
                guest.workload(command)
                rounds += 1
                assert rounds < 100
    finally:
        guest.out("taskset -p 3 $$")
    assert len(theirs) > 20
    for tracer, expected in (full, theirs), (sparse, ((0, root), (1, "path_openat"))):
        calls, entries = calls_of(tracer.events, tracer), tracer.of("entry")
        assert len(calls) == 100 * rounds
        assert usual(call.tree for call in calls) == expected
        assert usual(interrupted(calls, ticks)) == expected
        assert not [entry for entry in entries if entry.get("context") == "hardirq"
                    or re.search("irq_enter|irq_exit|schedule_irq", entry["fn"])]
        assert len(entries) == len(tracer.of("return")) + tracer.summary["missed_returns"]


def test_a_tree_shows_where_an_error_was_born(guest):
    with traced(guest.vmm, "do_sys_openat2", graph=["*openat*", "*filp_open*", "do_file_open"],
                depth=2, when='ret < 0 && comm == "opener"') as tracer:
        guest.workload("open /init /missing /init --comm opener")
    returns = [(event["depth"], event.get("err")) for event in tracer.of("return")]
    assert returns == [(2, "ENOENT"), (1, "ENOENT"), (0, "ENOENT")]
    assert tracer.of("return")[0]["fn"] == "path_openat"
    assert [event["type"] for event in tracer.events][:6] == ["entry"] * 3 + ["return"] * 3


@pytest.mark.usually_on("x86_64")
def test_sleeping_and_migrating_tasks_are_accounted_for(guest):
    with traced(guest.vmm, "hrtimer_nanosleep", ret=True, when='comm == "sleeper"') as tracer:
        sleepers = guest.start_workload("sleepers --count 500 --ms 1000 --comm sleeper")
        tracer.client.wait_for(lambda: len(rig.of_type(tracer.client.events, "return")) > 700,
                               "returns")
    entries, returns, summary = tracer.of("entry"), tracer.of("return"), tracer.summary
    # The tracer has gone, and hundreds of tasks have yet to return through its frames.
    (report,) = sleepers.stop()
    guest.assert_clean_log()
    assert len({entry["tid"] for entry in entries}) == 500
    assert len(entries) == len(returns) + summary["in_flight"] + summary["missed_returns"]
    assert summary["missed_returns"] == 0 and 0 < summary["in_flight"] <= 500
    assert report["migrations"] > 0 and report["sleeps"] >= len(entries)
    assert all(event["ret"] == 0 and event["duration"] > 0.9e9 for event in returns)
    entered_on, moved = {}, 0
    for event in tracer.events[:-1]:
        if event["type"] == "entry":
            assert entered_on.setdefault(event["tid"], event["cpu"]) == event["cpu"]
        else:
            moved += entered_on.pop(event["tid"]) != event["cpu"]
    assert moved > 0 and len(entered_on) == summary["in_flight"]
    times = [event["ts"] for event in tracer.events[:-1]]
    assert times == sorted(times)


def test_a_sleep_lands_in_its_bucket(guest):
    with traced(guest.vmm, "hrtimer_nanosleep", hist="duration", by=["comm"]) as tracer:
        sleeps = guest.workload("sleep --ms 20 --count 10 --comm napper")
        live = tracer.client.call("tracer.read", id=tracer.id)
    (row,) = tracer.of("hist", key={"comm": "napper"})
    assert row in live or row["buckets"] in [other["buckets"] for other in live]
    # A busy host stretches some sleeps, so the workload's own timing says how many are short.
    short = sum(sleep["ns"] < 2**25 * 0.98 for sleep in sleeps)
    first = row["buckets"][0]
    assert (row["count"], first["min"], first["max"]) == (10, 2**24, 2**25 - 1)
    assert first["count"] >= short > 0
    assert 10 * 19.8e6 < row["sum"] < 1.02 * sum(sleep["ns"] for sleep in sleeps)


def test_a_condition_on_the_duration_keeps_the_slow_calls(guest):
    with traced(guest.vmm, "hrtimer_nanosleep", "ksys_readahead",
                when="duration > 900ms") as tracer:
        guest.workload("calls --count 500")
        (slow,) = guest.workload("sleep --ms 1000")
    assert [(event["type"], event["pid"]) for event in tracer.events[:-1]] == [
        ("entry", slow["pid"]), ("return", slow["pid"])]
    assert tracer.summary["filtered"] == 1000


def test_show_gives_the_path_of_every_file_that_is_opened(guest):
    files = ["/init", "/proc/uptime", "/tmp/deep/er/a b", "/dev/null"]
    guest.out("mkdir -p /tmp/deep/er; touch '/tmp/deep/er/a b'")
    with (traced(guest.vmm, "security_file_open", show=["path(file)", "file->f_inode->i_ino"],
                 when='comm == "opener"') as opened,
          traced(guest.vmm, "do_sys_openat2", show=["str(filename)", "ret"],
                 when='comm == "opener"') as asked):
        guest.workload(f"open /missing {shlex.join(files)} --comm opener")
    assert [entry["show"]["path(file)"] for entry in opened.of("entry")] == files
    inode = int(guest.out("stat -c %i /init"))
    assert opened.of("entry")[0]["show"]["file->f_inode->i_ino"] == inode
    assert [(event["show"]["str(filename)"], event["show"]["ret"] < 0)
            for event in asked.of("return")] == [("/missing", True), *((f, False) for f in files)]


def test_arguments_on_the_stack_reach_the_body_and_the_trace(guest):
    """do_mmap() has more arguments than x86-64 has registers for them, and newer ones nine."""
    with traced(guest.vmm, "do_mmap", ret=True, when='comm == "workload"') as tracer:
        (worker,) = guest.workload("calls --count 1 --cpu 0")
    returns = tracer.of("return")
    assert worker["calls"] == 1 and returns
    for event in returns:
        assert "err" not in event
        assert int(event["args"]["populate"], 16) >> 56 == 0xff
    assert tracer.summary["complete"]


def random_condition(chance, depth=0):
    """The same condition in C, and in Python over a dict of the same names."""
    if depth < 2 and chance.random() < 0.6:
        (left, left_py), (right, right_py) = (random_condition(chance, depth + 1) for _ in "ab")
        c, python = chance.choice([("&&", "and"), ("||", "or")])
        negation = chance.choice([("", ""), ("", ""), ("!", "not ")])
        return (f"{negation[0]}({left} {c} {right})",
                f"({negation[1]}({left_py} {python} {right_py}))")
    name, value = chance.choice([("offset", chance.randrange(-2, 66)), ("cpu", chance.randrange(2)),
                                 ("fd", chance.randrange(-1002, -998)),
                                 ("(offset & 12)", chance.choice([0, 4, 12])),
                                 ("ret", chance.choice([-9, -8, 0]))])
    text = f"({name} {chance.choice(['==', '!=', '<', '<=', '>', '>='])} {value})"
    return text, text


def test_the_trampoline_and_the_host_agree_on_conditions(guest):
    """Alone on a site, a condition runs in the trampoline. Beside a plain tracer it cannot."""
    chance = random.Random(6)
    conditions = [random_condition(chance) for _ in range(24)]
    calls = [{"cpu": cpu, "fd": -1000 - cpu, "offset": offset, "ret": -9}
             for cpu in (0, 1) for offset in range(64)]

    def kept(condition):
        with traced(guest.vmm, "ksys_readahead", when=condition) as tracer:
            guest.workload("calls --count 64")
        assert tracer.summary["hits"] == len(calls), condition
        return sorted((entry["cpu"], entry["args"]["offset"]) for entry in tracer.of("entry"))

    in_guest = [kept(text) for text, _ in conditions]
    with traced(guest.vmm, "ksys_readahead", hist="offset"):
        on_host = [kept(text) for text, _ in conditions]
    expected = [[(call["cpu"], call["offset"]) for call in calls if eval(python, {}, call)]
                for _, python in conditions]
    assert in_guest == expected and on_host == expected
    assert len({len(matches) for matches in expected}) > 6


@pytest.mark.parametrize("condition", ["pid == {}", "tid == {}", "pid == {} && tid != 1",
                                       "!(tid < {0} || pid > {0})"])
def test_a_condition_on_the_task(guest, condition):
    with traced(guest.vmm, "ksys_write", when=condition.format(guest.out("echo $$")),
                count=True, by=["comm"]) as tracer:
        guest.workload("calls --call write --count 50")
        guest.out("echo a >/dev/null")
    assert [row["key"] for row in tracer.of("count")] == [{"comm": "sh"}]
    assert tracer.summary["filtered"] >= 100


def test_a_stack_names_the_callers_through_our_own_frames(guest):
    with (traced(guest.vmm, "do_sys_openat2", "path_openat", hist="duration"),
          traced(guest.vmm, "security_file_open", stack=True, when='comm == "opener"') as listed,
          traced(guest.vmm, "security_file_open", by=["stack"],
                 when='comm == "opener"') as counted):
        guest.workload("open /init /init --comm opener")
    stack = [frame.split("+")[0] for frame in listed.of("entry")[0]["stack"]]
    wanted = ["do_dentry_open", "path_openat", "do_sys_openat2"]
    assert [name for name in stack if name in wanted] == wanted
    assert any("sys_openat" in name for name in stack[stack.index("do_sys_openat2") + 1:])
    assert [(row["key"]["stack"], row["count"]) for row in counted.of("count")] == [(stack, 2)]


def test_sched_switch_agrees_with_the_guests_own_event(guest):
    guest.out(f"cd {TRACING}; echo >trace")
    with traced(guest.vmm, "tp:sched_switch", show=["prev->pid", "next->pid"],
                when='prev->comm == "napper" || next->comm == "napper"') as tracer:
        guest.out("echo 1 >events/sched/sched_switch/enable")
        guest.workload("sleep --ms 2 --count 20 --comm napper")
        guest.out("sleep 0.2")
    guest.workload("sleep --ms 2 --count 3 --comm later")
    text = guest.out("echo 0 >events/sched/sched_switch/enable; grep -e =napper -e =later "
                     "trace; cd /")
    text, later, _ = re.split(r"(.*=later)", text, maxsplit=1)
    theirs = [tuple(map(int, match)) for match in
              re.findall(r"\[(\d+)\].* prev_pid=(\d+) .* next_pid=(\d+)", text)]
    ours = [(entry["cpu"], entry["show"]["prev->pid"], entry["show"]["next->pid"])
            for entry in tracer.of("entry")]
    assert len(theirs) >= 20 and later
    assert sorted(ours, key=itemgetter(0)) == sorted(theirs, key=itemgetter(0))


def test_a_tracepoint_has_typed_arguments_and_is_off_afterwards(guest, kernel):
    with traced(guest.vmm, "tp:sys_exit", when="ret == -9") as tracer:
        guest.workload("calls --count 25")
    assert len(tracer.of("entry", comm="workload")) == 50
    assert {entry["fn"] for entry in tracer.of("entry")} == {"tp:sys_exit"}
    with traced(guest.vmm, "syscall_regfunc", "syscall_unregfunc", count=True) as switches:
        guest.out(f"for i in 1 0; do echo $i >{TRACING}/events/raw_syscalls/sys_exit/enable; done")
    # The kernel calls these only for a tracepoint's first and last probe.
    assert switches.summary["hits"] == 2

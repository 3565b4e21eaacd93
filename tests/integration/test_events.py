"""Trace events with their fields, and modules' tracepoints, against the guest's own tracefs."""

import difflib
import re
import signal

import pytest

import rig
from rig import formats
from rig.cpus import CPU1_OFF, CPU1_ON
from rig.inspection import start_sleeper
from rig.programs import put_program
from rig.tracing import EXACT, addresses_of, traced

pytestmark = rig.on_kernels(*rig.ONE_PER_CPU, long=[*rig.ALL, "x86_64-bullseye", "arm64-bullseye"])

TRACEFS = "/sys/kernel/tracing"
LOAD_EXT4 = "modprobe brd && modprobe ext4 && { modprobe -q crc32c_generic; true; }"
USE_EXT4 = ("mke2fs /dev/ram0 4096 >/dev/null && mount -t ext4 /dev/ram0 /mnt && "
            "echo 1 >/mnt/file && rm /mnt/file && umount /mnt")


@pytest.fixture(scope="module")
def guest(shared_guest):
    yield shared_guest
    shared_guest.assert_clean_log()


def guests_own(guest, events, commands):
    """[(cpu, tid, event, text)] of the guest's trace while it runs these commands."""
    guest.out(f"(cd {TRACEFS} && echo 0 >tracing_on && echo >trace && echo {events} >set_event)")
    guest.out(f"echo 1 >{TRACEFS}/tracing_on; {commands}; echo 0 >{TRACEFS}/tracing_on")
    text = guest.fetch(f"cat {TRACEFS}/trace").decode()
    guest.out(f"(cd {TRACEFS} && echo >set_event && echo 1 >tracing_on)")
    return [(int(cpu), int(tid), event, rest) for tid, cpu, event, rest in
            re.findall(r"-(\d+) +\[(\d+)\] \S+ +[\d.]+: (\w+): (.*)", text)]


def assert_within(theirs, ours):
    """Ours began earlier and ended later, and has nothing else in between on any CPU."""
    assert theirs
    for cpu in {line[0] for line in theirs}:
        part, whole = ([line for line in lines if line[0] == cpu] for lines in (theirs, ours))
        assert any(whole[at:at + len(part)] == part for at in range(len(whole))
                   if whole[at] == part[0]), "\n".join(difflib.unified_diff(
                       [*map(str, part)], [*map(str, whole)], "theirs", "ours", lineterm=""))


def printed_from(dat):
    return [(line.cpu, line.tid, line.event, line.text) for line in formats.report(dat, "-N")]


def named_by_others(lines):
    """A new kernel thread can run while its maker gives it a name and a priority."""
    return {found[1] for _, tid, event, text in lines if event == "task_rename"
            if (found := re.match(r"pid=(\d+) oldcomm=kthreadd ", text)) and int(found[1]) != tid}


def settled(text, newborn):
    """Without what another CPU can change between two probes of a switch.

    It can wake or reap the task that leaves, and set up those whose pids are `newborn`.
    """
    return re.sub(r"(prev|next)_comm=.*? \1_pid=(\d+) \1_prio=\S+",
                  lambda task: f"{task[1]}_pid={task[2]}" if task[2] in newborn else task[0],
                  re.sub(r"prev_state=\S+ ", "", text))


def perf_holds_events(guest):
    """perf has these buffers exactly while a perf event is open on some tracepoint."""
    if guest.kernel.config.get("CONFIG_KALLSYMS_ALL") != "y":
        return None
    return any(guest.monitor.read(addresses_of(guest, ("perf_trace_buf",))[0], 8))


@pytest.mark.usually_on("arm64")
def test_every_event_has_the_guests_fields(guest):
    guest.out(LOAD_EXT4)
    listed = rig.run("--qmp", guest.qmp, "--list", "tracepoint:*", "--json").stdout
    ours = {line["fn"]: re.findall(r"(\w+)(?:\[\d*\])*[,)]",
                                   line["prototype"].replace("(void)", ""))
            for line in rig.parse_jsonl(listed)}
    text = guest.fetch(f"cd {TRACEFS}/events && grep -e ^name: -e field: */*/format; cd /").decode()
    theirs = {}
    for system, event, line in re.findall(r"([^/\n]+)/(\w+)/format:(.*)", text):
        fields = theirs.setdefault(f"{system}:{event}", [])
        fields += [f"arg{len(fields)}" if name in fields else name
                   for name in re.findall(r"\b(?!common_)(\w+)(?:\[[^;]*\])?;\toffset", line)]
    theirs = {name: fields for name, fields in theirs.items()
              if not name.startswith(("ftrace:", "syscalls:"))}
    assert "ext4:ext4_unlink_enter" in theirs and ours == theirs


@pytest.mark.usually_on("arm64", "x86_64")
def test_records_are_the_guests_own_in_json_trace_dat_and_perfetto(guest, tmp_path):
    guest.out(LOAD_EXT4)
    names = ["sched:sched_switch", "sched:sched_process_exec", "signal:signal_generate",
             "ext4:ext4_unlink_enter", "ext4:ext4_free_inode", "block:block_bio_queue",
             "irq:softirq_raise", "task:task_rename"]
    dat, perfetto = tmp_path / "events.dat", tmp_path / "events.perfetto.json"
    with guest.attach("--trace", ",".join(f"tracepoint:{event}" for event in names),
                      "-o", dat, "-o", perfetto) as vmm:
        theirs = guests_own(guest, " ".join(names), f"{USE_EXT4}; /bin/true; sleep 0.1")
        events = vmm.finish()
    assert rig.of_type(events, "summary")[0]["complete"]
    assert {line[2] for line in theirs} == {name.split(":")[1] for name in names}
    printed, newborn = printed_from(dat), named_by_others(theirs)
    # An interrupt can come between the two probes of one event, so each kind is taken by itself.
    for event in {line[2] for line in theirs}:
        assert_within(*([(cpu, tid, settled(text, newborn)) for cpu, tid, kind, text in lines
                         if kind == event] for lines in (theirs, printed)))

    switches = rig.of_type(events, "entry", fn="sched:sched_switch")
    form = ("prev_comm={prev_comm} prev_pid={prev_pid} prev_prio={prev_prio} ==> "
            "next_comm={next_comm} next_pid={next_pid} next_prio={next_prio}")
    assert_within([(cpu, tid, settled(text, newborn))
                   for cpu, tid, event, text in theirs if event == "sched_switch"],
                  [(each["cpu"], each["tid"], settled(form.format(**each["args"]), newborn))
                   for each in switches])
    assert "/bin/true" in [each["args"]["filename"] for each in
                           rig.of_type(events, "entry", fn="sched:sched_process_exec")]
    # This plugin, like KernelShark's, knows the event by its system and its fields.
    assert re.search(r"sched_switch: +sh:\d+ \[120\] \w ==> ", formats.report_text(dat))

    slices = [each for each in formats.perfetto(perfetto) if each.get("cat") == "sched"]
    assert {(each["args"]["cpu"], each["args"]["tid"], each["start"]) for each in slices} == {
        (each["cpu"], each["args"]["next_pid"], each["ts"]) for each in switches
        if each["args"]["next_pid"]}
    assert not perf_holds_events(guest)


@pytest.mark.usually_on("arm64", "x86_64")
def test_on_one_cpu_a_switch_has_the_state_that_the_guest_sees(kernel, tmp_path):
    dat = tmp_path / "switches.dat"
    with rig.RestoredGuest(kernel, cpus=1) as guest:
        with guest.attach("--trace", "tracepoint:sched:sched_switch", "-o", dat) as vmm:
            theirs = guests_own(guest, "sched:sched_switch", "/bin/true; sleep 0.1")
            vmm.finish()
    assert {"R", "S", "Z"} <= set(re.findall(r"prev_state=(\w)", str(theirs)))
    assert_within(theirs, printed_from(dat))


def test_arguments_on_the_stack_are_passed_on_and_no_more_are_read(guest):
    """An interrupt's own events fire a few words below the guard page of its stack."""
    form = "delta {delta} total_scan {total_scan} priority {priority}"
    with guest.attach("--trace", "tracepoint:vmscan:mm_shrink_slab_start",
                      "--trace", "tracepoint:i*:*", "--by", "fn") as vmm:
        theirs = guests_own(guest, "vmscan:mm_shrink_slab_start",
                            "ls -R /sys/bus >/dev/null; echo 2 >/proc/sys/vm/drop_caches")
        events = vmm.finish()
    assert_within([(cpu, re.search(r"delta.* priority \d+", text)[0])
                   for cpu, _, _, text in theirs],
                  [(each["cpu"], form.format(**each["args"]))
                   for each in rig.of_type(events, "entry")])
    assert rig.of_type(events, "count")


@pytest.mark.usually_on("arm64")
def test_expressions_see_the_fields(guest):
    with guest.attach(*EXACT, socket=True) as vmm:
        with (traced(vmm, "sched:sched_process_exec", when='args->filename ~ "*/true"', stack=True,
                     show=["args.old_pid", "pid", "filename[1]", "current->pid"]) as execs,
              traced(vmm, "t:sched:sched_switch", when='next_comm == "sleep"', by=["args.next_pid"]
                     ) as switches,
              traced(vmm, "raw_syscalls:sys_enter", when="args->args[0] == -1001",
                     show=["args->args[1]"]) as calls,
              traced(vmm, "ksys_sync", graph=["tracepoint:sched:*"], when="duration > 0") as tree):
            guest.out("/bin/true; /bin/false; sync")
            # A short sleep can be over before it leaves the CPU, if the host holds the vCPU up.
            sleeper = start_sleeper(guest)
            guest.out(f"kill {sleeper}; wait")
            worker, = guest.workload("calls --count 3 --cpu 1")
    assert switches.summary["complete"], switches.summary
    found, = execs.of("entry")
    assert found["show"] == {"args.old_pid": found["pid"], "pid": found["pid"],
                             "filename[1]": ord("b"), "current->pid": found["pid"]}
    assert found["stack"][0] == found["caller"] and "sys_execve" in " ".join(found["stack"])
    assert [row["key"]["args.next_pid"] for row in switches.of("count")] == [sleeper]
    assert [(each["args"]["args"][1:3], each["show"]["args->args[1]"])
            for each in calls.of("entry")] == [([n, worker["tid"]], n) for n in range(3)]
    assert all(each["args"]["prev_pid"] == each["tid"]
               for each in tree.of("entry", fn="sched:sched_switch"))
    assert tree.of("entry", fn="ksys_sync")


def test_the_guests_own_perf_and_bpf_neither_hide_events_nor_miss_any(guest):
    put_program(guest, "listener")
    number = guest.out(f"cat {TRACEFS}/events/signal/signal_generate/id")
    with guest.attach("--trace", "signal:signal_generate", "--if", "sig == 23", "--count") as vmm:
        assert guest.out(f"listener {number} 50") == "50"
        assert guest.out(f"listener {number} 70 bpf") == "0"
        events = vmm.finish()
    assert rig.of_type(events, "count")[0]["count"] == 120


def test_a_cpu_is_heard_from_its_first_event_to_its_last(guest):
    with guest.attach("--trace", "cpuhp:cpuhp_enter") as vmm:
        theirs = guests_own(guest, "cpuhp:cpuhp_enter", f"{CPU1_OFF}; {CPU1_ON}")
        events = vmm.finish()
    ours = [(each["cpu"], each["args"]["idx"]) for each in rig.of_type(events, "entry")]
    assert sorted(ours) == sorted((cpu, int(re.search(r"step: +(\d+)", text)[1]))
                                  for cpu, _, _, text in theirs)
    assert rig.of_type(events, "summary")[0]["complete"]


@pytest.mark.usually_on("x86_64")
def test_a_module_comes_and_goes_as_ever_also_after_a_kill(guest):
    has_types = "CONFIG_DEBUG_INFO_BTF_MODULES" in guest.kernel.config
    name = f"{'dentry' if has_types else '((struct dentry *)arg1)'}->d_name.name"
    guest.out(f"{LOAD_EXT4} && rmmod ext4")
    with guest.attach("--trace", "tracepoint:ext4:ext4_unlink_enter",
                      "--trace", "tp:ext4:ext4_unlink_enter", "--show", name,
                      "--trace", "tracepoint:ext4:ext4_unlink_exit", "--count") as vmm:
        for _ in range(2):
            guest.out(f"{LOAD_EXT4} && {USE_EXT4} && rmmod ext4")
        events = vmm.finish()
    assert [(each["module"], each["args"]["size"]) for each in
            rig.of_type(events, "entry", fn="ext4:ext4_unlink_enter")] == [("ext4", 2)] * 2
    assert [each["show"][name] for each in
            rig.of_type(events, "entry", fn="tp:ext4_unlink_enter")] == ["file"] * 2
    assert rig.of_type(events, "count")[0]["count"] == 2
    assert all(each["complete"] for each in rig.of_type(events, "summary"))

    guest.out(LOAD_EXT4)
    with guest.attach("--trace", "tracepoint:ext4:ext4_unlink*,tp:ext4_free_inode",
                      "--trace", "sched:sched_switch,sys:*") as vmm:
        assert vmm.stop(signal.SIGKILL) == -signal.SIGKILL
    guest.out(f"{USE_EXT4} && rmmod ext4 && {LOAD_EXT4} && {USE_EXT4}")
    assert perf_holds_events(guest) is not False
    assert rig.run("--qmp", guest.qmp, "--cleanup").status == 0
    assert not perf_holds_events(guest)
    guest.assert_clean_log()


@pytest.mark.usually_on("arm64")
def test_wrong_names_are_refused_with_the_nearest(guest):
    for arguments, hint in (
            (["tracepoint:sched:sched_swich"], "nearest: sched:sched_switch"),
            (["sched:sched_switch", "--if", "args->nxt_pid"], "nearest: next_pid"),
            (["sched:sched_switch", "--if", "ret"], "is a tracepoint")):
        result = rig.run("--qmp", guest.qmp, "--trace", *arguments)
        assert result.status and hint in result.stderr

"""FUNCTION+OFFSET and watch:, against the guest's own kprobe events and perf."""

import collections
import signal

import pytest

import rig
from rig import schema
from rig.cpus import CPU1_OFF, CPU1_ON
from rig.programs import put_program
from rig.tracefs import TRACEFS, kprobe_events
from rig.tracing import EXACT, traced

each_cpu = rig.on_kernels(*rig.ONE_PER_CPU, long=rig.ALL)
WATCHING = [name for name in rig.ALL if not name.startswith("riscv64")]
watching = rig.on_kernels(*(name for name in rig.ONE_PER_CPU if name in WATCHING), long=WATCHING)

PROBE = "ksys_readahead"
WATCH = "watch:panic_timeout:4"
FIRST_ARGUMENT = {"arm64": "regs->regs[0]", "riscv64": "regs->a0", "x86_64": "regs->di"}


@pytest.fixture(scope="module")
def guest(shared_guest):
    shared_guest.out("mount -t debugfs none /sys/kernel/debug")
    yield shared_guest
    shared_guest.assert_clean_log()


def kprobes(guest):
    return guest.out("cat /sys/kernel/debug/kprobes/list").splitlines()


def hotplug_states(guest):
    return int(guest.sh("grep -c exotrace /sys/devices/system/cpu/hotplug/states").output)


def offsets_that_the_guest_takes(guest, function, offsets):
    """By address, since its look-ups of names are slow."""
    start = int(guest.out(f"grep -w -m1 {function} /proc/kallsyms").split()[0], 16)
    tries = "; ".join(f"echo 'p:try {start + offset:#x}' >{TRACEFS}/kprobe_events && echo {offset}"
                      for offset in offsets)
    taken = guest.out(f"({tries}) 2>/dev/null; echo >{TRACEFS}/kprobe_events")
    return {int(offset): start + int(offset) for offset in taken.split()}


def address_of_timeout(guest):
    """Not every kernel lists its variables."""
    (listed,) = rig.parse_jsonl(rig.run("--qmp", guest.qmp, "--list", WATCH, "--json").stdout)
    return listed["address"]


def frames_of(event):
    return [frame.split("+")[0] for frame in event["stack"]]


def refusal(client, *patterns):
    with pytest.raises(rig.RpcError) as refused:
        client.call("tracer.attach", functions=patterns)
    return refused.value.message


@each_cpu
def test_offsets_are_taken_and_counted_as_the_guests_kprobe_events_are(guest):
    tried = range(12, 36)
    taken = offsets_that_the_guest_takes(guest, PROBE, tried)
    with guest.attach(*EXACT, socket=True) as vmm:
        with vmm.client() as client:
            messages = [refusal(client, f"{PROBE}+{offset}") for offset in tried
                        if offset not in taken]
        assert sum("in the middle of an instruction" in text for text in messages) > 8
        with (traced(vmm, PROBE, ret=True) as whole,
              traced(vmm, *(f"{PROBE}+{offset}" for offset in taken), by=["fn"]) as ours,
              kprobe_events(guest, [f"p:at{n} {at:#x}" for n, at in taken.items()], "0")):
            guest.workload("calls --count 10")
            theirs = guest.out(f"cat {TRACEFS}/kprobe_profile")
        assert vmm.stop() == 0
    hits = {f"{PROBE}+{int(name[2:]):#x}": int(count)
            for name, count, _ in map(str.split, theirs.splitlines()) if int(count)}
    assert {row["key"]["fn"]: row["count"] for row in ours.of("count")} == hits
    assert len(hits) > 3 and set(hits.values()) == {20} and ours.summary["complete"]
    assert [event["err"] for event in whole.of("return")] == ["EBADF"] * 20
    assert not kprobes(guest)


@each_cpu
def test_an_instruction_has_its_registers_and_stack_and_is_cleaned_up(guest):
    """Up to the end of the callsite, the arguments are where the caller has put them."""
    fd = f"(int){FIRST_ARGUMENT[guest.kernel.arch]}"
    place = f"{PROBE}+{past_entry(guest.kernel):#x}"
    with guest.attach("--trace", place, "--show", fd, "--stack", *EXACT) as vmm:
        workers = guest.workload("calls --count 3")
        rig.wait_until(lambda: len(rig.of_type(vmm.events(), "entry")) == 6, "the hits")
        assert vmm.stop(signal.SIGKILL) == -signal.SIGKILL
        hits = rig.of_type(vmm.events(), "entry")
    schema.check_lines(hits)
    assert (collections.Counter((hit["cpu"], hit["tid"], hit["show"][fd]) for hit in hits) ==
            {(worker["cpu"], worker["tid"], worker["fd"]): 3 for worker in workers})
    for hit in hits:
        assert "context" not in hit and frames_of(hit)[0] == PROBE
        assert any("syscall" in frame or "ecall" in frame for frame in hit["stack"])
    guest.workload("calls --count 3")
    assert len(kprobes(guest)) == 1
    assert rig.run("--qmp", guest.qmp, "--cleanup").status == 0
    assert not kprobes(guest)


def past_entry(kernel):
    """The offset of a function's second instruction, which is part of its callsite or behind it."""
    has_no_landing_pads = "CONFIG_X86_KERNEL_IBT" not in kernel.config
    return 5 if kernel.arch == "x86_64" and has_no_landing_pads else 4


@each_cpu
def test_what_is_unsafe_is_refused(guest):
    cases = {
        f"{PROBE}+0x10000": "has only 0x",
        "no_such_function+4": "lists no function no_such_function",
        f"notifier_call_chain+{past_entry(guest.kernel)}": "blacklist",
        "vsnprintf+4": "notrace",
        "line:fs/open.c:1402": "debuginfo",
    }
    together = {}
    if guest.kernel.arch == "riscv64":
        cases[WATCH] = "riscv64 guests lack"
    else:
        cases.update({"watch:init_task:8": "thread_info", "watch:0x1000": "no kernel address",
                      "watch:panic_timeout+1:2": "no multiple of 2",
                      f"watch:{PROBE}": "lists no variable"})
        together = {(WATCH, "watch:panic_timeout+2:2"): "overlaps",
                    (*(f"watch:panic_timeout+{n}:1" for n in range(4)), "watch:system_state:4"):
                    "no hardware watchpoint left"}
    with guest.attach(socket=True) as vmm, vmm.client() as client:
        for pattern, reason in cases.items():
            assert reason in refusal(client, pattern)
        for patterns, reason in together.items():
            assert reason in refusal(client, *patterns)
        assert vmm.stop() == 0
    assert not kprobes(guest) and not hotplug_states(guest)


@watching
def test_a_watchpoint_tells_who_wrote_what_beside_the_guests_perf(guest):
    put_program(guest, "count_writes")
    address = address_of_timeout(guest)
    guest.out(CPU1_OFF)
    theirs = int(guest.out(f"count_writes {address} 1 20"))
    with guest.attach("--trace", WATCH, "--trace", WATCH, "--if", "value == 7", "--count",
                      *EXACT) as vmm:
        guest.out(f"count_writes {address} 1 20")
        guest.out(f"{CPU1_ON} && taskset 2 count_writes {address} 0 7")
        guest.out("cat /proc/sys/kernel/panic")
        events = vmm.finish()
    schema.check_lines(events)
    writes = rig.of_type(events, "entry")
    assert ([(write["cpu"], write["args"]["value"]) for write in writes] ==
            [(0, n % 21) for n in range(1, 22)] + [(1, n % 8) for n in range(1, 9)])
    # On arm64, perf counts a write again if an interrupt comes while the kernel steps over it.
    assert theirs == 21 or (guest.kernel.arch == "arm64" and theirs > 21)
    for write in writes:
        assert write["comm"] == "count_writes" and "context" not in write
        assert "proc_" in write["caller"] and write["caller"] == write["stack"][0]
        assert "vfs_write" in frames_of(write)
    assert rig.of_type(events, "count")[0]["count"] == 2
    assert all(summary["complete"] for summary in rig.of_type(events, "summary"))
    assert not hotplug_states(guest)


@watching
def test_watchpoints_see_reads_on_request_and_are_cleaned_up(guest):
    put_program(guest, "count_writes")
    address = address_of_timeout(guest)
    with guest.attach("--trace", f"watch:{address}:4:rw", *EXACT) as vmm:
        guest.out("cat /proc/sys/kernel/panic")
        rig.wait_until(lambda: rig.of_type(vmm.events(), "entry", comm="cat"), "the read")
        assert vmm.stop(signal.SIGKILL) == -signal.SIGKILL
    guest.out(f"{CPU1_OFF} && {CPU1_ON} && count_writes {address} 0 3")
    take_all = [f"taskset {cpus} count_writes {address} 4 1" for cpus in (1, 2)]
    assert all(guest.sh(command).status for command in take_all) and hotplug_states(guest) == 1
    assert rig.run("--qmp", guest.qmp, "--cleanup").status == 0
    guest.out(" && ".join(take_all))
    assert not hotplug_states(guest)


@pytest.mark.long
@rig.all_kernels
def test_traps_in_a_module_follow_it_as_it_comes_and_goes(guest):
    """Its init adds two disks to a list, and only the first of them changes the list's start."""
    patterns = [f"brd:brd_submit_bio+{past_entry(guest.kernel)}"]
    if "CONFIG_KALLSYMS_ALL" in guest.kernel.config and guest.kernel.name in WATCHING:
        patterns.append("watch:brd:brd_devices:8")
    cycle = "modprobe brd rd_nr=2 && dd if=/dev/ram1 of=/dev/null count=1 status=none && rmmod brd"
    with guest.attach("--trace", ",".join(patterns), "--trace", "brd:brd_submit_bio", "--count",
                      *EXACT) as vmm:
        guest.out(f"for n in 1 2 3; do {cycle}; done; modprobe loop; {cycle}")
        events = vmm.finish()
    hits = collections.Counter((hit["fn"].startswith("watch:"), hit["comm"] == "modprobe")
                               for hit in rig.of_type(events, "entry", module="brd"))
    assert hits[False, True] + hits[False, False] == rig.of_type(events, "count")[0]["count"] >= 4
    assert hits[True, True] == 4 * (len(patterns) - 1)
    assert all(summary["complete"] for summary in rig.of_type(events, "summary"))
    assert not kprobes(guest) and not hotplug_states(guest)


@pytest.mark.long
@rig.all_kernels
def test_a_hot_instruction_loses_its_breakpoint_while_it_is_muted(guest):
    with guest.attach("--trace", f"{PROBE}+{past_entry(guest.kernel)}", "--count",
                      "--max-overhead", "1") as vmm:
        load = guest.start_workload("calls --endless --cpu 1")
        rig.wait_until(lambda: not kprobes(guest), "the kprobe to go")
        load.stop()
        rig.wait_until(lambda: kprobes(guest), "the kprobe to come back")
        events = vmm.finish()
    assert rig.of_type(events, "notice", kind="unmuted")
    assert not rig.of_type(events, "summary")[0]["complete"]


@pytest.mark.long
@rig.on_kernels("x86_64-trixie")
def test_a_guest_that_turns_its_kprobes_off_leaves_a_gap(guest):
    with guest.attach("--trace", f"{PROBE}+4") as vmm:
        guest.out("echo 0 >/sys/kernel/debug/kprobes/enabled")
        rig.wait_until(lambda: rig.of_type(vmm.events(), "notice", kind="yielded"), "the notice")
        guest.out("echo 1 >/sys/kernel/debug/kprobes/enabled")
        assert not rig.of_type(vmm.finish(), "summary")[0]["complete"]


@pytest.mark.long
@rig.on_kernels(*WATCHING)
def test_a_watchpoint_lives_beside_the_guests_tracing_of_every_function(guest):
    put_program(guest, "count_writes")
    with guest.attach("--trace", WATCH, *EXACT) as vmm:
        for tracer in "function", "nop":
            guest.out(f"echo {tracer} >{TRACEFS}/current_tracer && count_writes 0 0 3")
        events = vmm.finish()
    assert [write["args"]["value"] for write in rig.of_type(events, "entry")] == [1, 2, 3, 0] * 2


@pytest.mark.long
@rig.on_kernels(*WATCHING)
def test_a_watchpoint_sees_each_tick_once_beside_traced_returns(kernel):
    """From the boot on, while both CPUs take turns at keeping the time."""
    with rig.LaunchedGuest(kernel, "--trace", "watch:jiffies_64:8", "--trace", "tick_*,do_timer",
                           "--if", "duration > 1000000000", "--count",
                           run="workload hackbench --count 2") as guest:
        assert guest.vmm.wait() == 0
        events = guest.vmm.events()
        guest.assert_clean_log()
    ticks = rig.of_type(events, "entry", fn="watch:jiffies_64:8")
    values = [tick["args"]["value"] for tick in ticks]
    assert len(values) > 100 and values == sorted(set(values))
    assert {tick.get("context") for tick in ticks} <= {"hardirq", None}
    assert sum("tick_nohz_handler" in frames_of(tick) or "tick_sched_timer" in frames_of(tick)
               for tick in ticks if tick.get("context") == "hardirq") > 50
    assert not any("exotrace" in frame for tick in ticks for frame in tick["stack"])
    assert rig.of_type(events, "summary")[0]["complete"]


@pytest.mark.long
@rig.on_kernels("arm64-trixie")
def test_a_watchpoint_gives_way_to_a_loop_of_exclusive_accesses(kernel):
    """This CPU has no other atomics."""
    with rig.RestoredGuest(kernel, cpu="cortex-a72") as guest:
        with guest.attach("--trace", "watch:tasklist_lock:4") as vmm:
            guest.out("ps; ps")
            events = vmm.finish()
        guest.assert_clean_log()
    assert "exclusively" in rig.of_type(events, "notice", kind="yielded")[0]["message"]
    assert rig.of_type(events, "summary")[0]["lost"]


@pytest.mark.long
@rig.all_kernels
def test_a_launched_guest_has_its_traps_in_each_boot(kernel):
    offset = past_entry(kernel)
    watch = ["--trace", WATCH] if kernel.name in WATCHING else []
    with rig.LaunchedGuest(kernel, "--on-reboot", "continue", *watch,
                           "--trace", f"{PROBE}+{offset},driver_register+{offset}") as guest:
        guest.out("workload calls --count 3; echo 5 >/proc/sys/kernel/panic")
        guest.wait_for_shell(guest.send("reboot -f"))
        guest.out("workload calls --count 4; echo 6 >/proc/sys/kernel/panic")
        events = guest.finish()
    between = events.index(rig.of_type(events, "kernel")[0])
    for boot, calls, value in (events[:between], 6, 5), (events[between:], 8, 6):
        assert len(rig.of_type(boot, "entry", fn=f"{PROBE}+{offset:#x}")) == calls
        assert len(rig.of_type(boot, "entry", fn=f"driver_register+{offset:#x}", tid=1)) > 10
        assert [write["args"]["value"] for write in
                rig.of_type(boot, "entry", fn=WATCH)] == ([value] if watch else [])
    assert not any(summary["lost"] for summary in rig.of_type(events, "summary"))

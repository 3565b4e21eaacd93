"""`--stack` through our return stubs, interrupts and modules."""

import rig
from rig import inspection
from rig.tracing import EXACT, traced

pytestmark = rig.on_kernels(*rig.ONE_PER_CPU, long=[*rig.ALL, "arm64-trixie+clang"])


def test_traced_returns_do_not_show_in_stacks(shared_guest):
    untraced = inspection.start_sleeper(shared_guest)
    said = inspection.frames_in(shared_guest.out(f"cat /proc/{untraced}/stack"))
    callers = said[[name for name, _ in said].index("hrtimer_nanosleep") + 1:]
    with shared_guest.attach("--trace", "hrtimer_nanosleep", "--stack", "--ret",
                             "--trace", "common_nsleep,*_sys_clock_nanosleep", "--ret",
                             socket=True) as vmm:
        watched = inspection.start_sleeper(shared_guest)
        [asleep] = rig.of_type(vmm.client().call("guest.stacks"), "stack", tid=watched)
        assert vmm.stop() == 0
        [entry] = rig.of_type(vmm.events(), "entry", tracer=1, pid=watched)
    shared_guest.out(f"kill {untraced} {watched}")
    assert inspection.frames_of(entry)[-len(callers):] == callers
    assert inspection.frames_of(asleep)[-len(callers) - 1:] == said[-len(callers) - 1:]
    shared_guest.assert_clean_log()


def test_a_tail_call_from_a_function_whose_return_is_traced_has_its_own_stack(shared_guest):
    """Compilers make one of the call in the system call's wrapper, or of that in vfs_fsync()."""
    def stacks():
        with traced(vmm, "ksys_readahead,vfs_fsync_range", stack=True,
                    when='comm == "workload" || comm == "sync"') as tracer:
            shared_guest.out("workload calls --count 1 --cpu 0 >/dev/null; sync /init")
        return [entry["stack"] for entry in tracer.of("entry")]

    with shared_guest.attach(*EXACT, socket=True) as vmm:
        plain = stacks()
        with traced(vmm, "*_sys_readahead,*_sys_fsync,vfs_fsync", ret=True):
            assert stacks() == plain and plain
        assert vmm.stop() == 0


def test_stacks_lead_out_of_interrupts(shared_guest):
    with shared_guest.attach("--trace", "hrtimer_interrupt", "--if", "pid == 0", "--stack") as vmm:
        shared_guest.workload("sleep --count 20")
        assert vmm.stop() == 0
        stacks = [entry["stack"] for entry in rig.of_type(vmm.events(), "entry")]
    assert stacks
    assert [stack for stack in stacks if "cpu_startup_entry" not in stack] == []


def test_an_interrupt_at_a_functions_first_instruction_names_that_function(shared_guest):
    """Only a return address can lie at a function's end. An emulator interrupts at branches."""
    load = shared_guest.start_workload("calls --endless")
    with shared_guest.attach("--max-overhead", "100", socket=True) as vmm:
        with (traced(vmm, "hrtimer_interrupt", stack=True) as listed,
              traced(vmm, "hrtimer_interrupt", by=["stack"], limit=1000) as counted):
            pass
        assert vmm.stop() == 0
    load.stop()
    entries = listed.of("entry")
    starts = {name for entry in entries for name, offset in inspection.frames_of(entry)
              if not offset}
    assert len(starts) > 2
    rows = {tuple(row["key"]["stack"]) for row in counted.of("count")}
    assert rows and rows <= {tuple(entry["stack"]) for entry in entries}


def test_stacks_lead_through_a_modules_init(shared_guest):
    with shared_guest.attach("--trace", "device_add_disk", "--stack") as vmm:
        shared_guest.out("modprobe brd rd_nr=1 && rmmod brd")
        assert vmm.stop() == 0
        [entry] = rig.of_type(vmm.events(), "entry")
    stack = entry["stack"]
    in_module = stack[:stack.index("do_one_initcall")]
    assert any(name.startswith(("brd_init", "init_module")) for name in in_module)
    assert "do_init_module" in stack and any("init_module" in name and "sys" in name
                                             for name in stack)

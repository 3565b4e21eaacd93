"""Returns of functions without a prototype, against the guest's own kretprobes."""

import collections
import re

import pytest

import rig
from rig.backtraces import assert_holds_in_order
from rig.programs import put_program
from rig.tracefs import TRACEFS, kprobe_events
from rig.tracing import EXACT, SYSCALL_PREFIXES

each_cpu = rig.on_kernels(*rig.ONE_PER_CPU, long=rig.ALL)
# riscv64-trixie has no kretprobes on functions with a callsite, and lists no hits of kprobe events.
with_oracle = rig.on_kernels(*rig.ONE_PER_CPU,
                             long=[name for name in rig.ALL if name != "riscv64-trixie"])

MINE = 'comm == "misuse"'


@pytest.fixture(scope="module")
def guest(shared_guest):
    put_program(shared_guest, "misuse")
    yield shared_guest
    shared_guest.assert_clean_log()


def run(guest, command, *arguments):
    with guest.attach(*arguments, *EXACT) as vmm:
        output = guest.out(command)
        events = vmm.finish()
    assert {summary["complete"] for summary in rig.of_type(events, "summary")} == {True}
    return output, events


@with_oracle
def test_clones_return_what_the_guests_kretprobes_see_and_errors_are_found(guest):
    clones = ("--trace", "*.constprop.*,*.isra.*,*.part.*")
    _, events = run(guest, "misuse", *clones, "--ret", "--if", MINE)
    failing = {event["fn"] for event in rig.of_type(events, "return") if "err" in event}
    assert any(".constprop" in name for name in failing)
    names = sorted(failing)
    with kprobe_events(guest, [f"r:e{n} {name} ret=$retval:x64" for n, name in enumerate(names)],
                       MINE):
        _, events = run(guest, "misuse", "--trace", ",".join(names), "--if", f"err && {MINE}")
        trace = guest.out(f"cat {TRACEFS}/trace")
    theirs = [(names[int(n)], int(ret, 16) % 2**32)
              for n, ret in re.findall(r" e(\d+): .* ret=(0x(?:f{8})?fffff\w{3})\b", trace)]
    ours = rig.of_type(events, "return")
    assert [(event["fn"], int(str(event["ret"]), 0) % 2**32) for event in ours] == theirs
    assert all(event["duration"] > 0 for event in ours)
    assert "EINVAL" in {event["err"] for event in ours}


@each_cpu
def test_every_system_call_entry_has_a_result(guest):
    _, events = run(guest, "misuse", "--trace", f"{SYSCALL_PREFIXES[guest.kernel.arch]}*",
                    "--exclude", "*sys_exit*", "--ret", "--if", MINE, "--trace", "tp:sys_exit",
                    "--if", MINE)
    ours = rig.of_type(events, "return")
    theirs = [event["args"]["ret"] for event in rig.of_type(events, "entry", fn="tp:sys_exit")]
    assert [event["ret"] for event in ours][-60:] == theirs[-60:]
    assert not any("raw" in event for event in ours)


@pytest.mark.parametrize("via", ["ring", "hypercall"])
@each_cpu
def test_variadic_functions_find_all_their_arguments_on_the_stack(guest, via):
    """/proc/net/dev prints 17 values at one go."""
    command = "cat /proc/net/dev /proc/net/sockstat /proc/net/snmp /proc/1/limits /proc/iomem"
    untraced = guest.out(command)
    traced, events = run(guest, command, "--trace", "seq_printf", "--ret", "--via", via)
    assert traced == untraced
    kinds = collections.Counter(event["type"] for event in events if event.get("fn"))
    assert kinds["return"] == kinds["entry"] > 100


@pytest.mark.long
@each_cpu
def test_a_module_passes_arguments_on_the_stack(guest):
    """Only its own ORC table tells of that frame."""
    guest.out("modprobe ext4 && modprobe brd rd_nr=1 rd_size=4096 && mke2fs /dev/ram0 && "
              "mkdir -p /mnt && mount -t ext4 /dev/ram0 /mnt")
    command = "cat /proc/fs/ext4/ram0/mb_groups /proc/fs/ext4/ram0/fc_info"
    untraced = guest.out(command)
    traced, events = run(guest, command, "--trace", "seq_printf", "--ret")
    guest.out("umount /mnt")
    assert traced == untraced
    assert any("ext4" in event["caller"] for event in rig.of_type(events, "return"))


@with_oracle
def test_a_backtrace_keeps_its_frames_beneath_a_variadic_function(guest):
    def stack_of_a_helper():
        guest.out(f"echo >{TRACEFS}/trace; mount -t nonsense none /tmp; true")
        stacks = guest.out(f"cat {TRACEFS}/trace").split("<stack trace>")
        (stack,) = [stack for stack in stacks if "get_fs_type" in stack]
        return re.findall(r"=> (\w+)", stack)

    with kprobe_events(guest, ["p:inner call_usermodehelper_exec"], 'comm == "mount"',
                       stacks=True):
        untraced = stack_of_a_helper()
        with guest.attach("--trace", "__request_module", "--ret") as vmm:
            traced = stack_of_a_helper()
            assert vmm.stop() == 0
    assert_holds_in_order(traced, untraced)
    assert len(traced) > len(untraced) > 5

"""What the guest reads and tests by itself, against the host's reading while the vCPU waits."""

import random
import signal

import pytest

import rig
from rig.programs import put_program
from rig.tracefs import TRACEFS
from rig.tracing import EXACT, traced

pytestmark = rig.on_kernels(*rig.ONE_PER_CPU, long=rig.ALL)

OPEN = "do_sys_openat2"
MINE = 'comm == "pointers"'
NUMBERS = ["file->f_flags", "file->f_mode & 3", "file->f_inode->i_mode >> 12",
           "file->f_inode->i_sb->s_magic", "file->f_inode->i_sb->s_blocksize_bits",
           "file->f_path.dentry->d_name.len", "file->f_inode->i_pipe->max_usage",
           "file->f_inode->i_sb->s_bdev->bd_dev", "current->prio", "current->in_execve",
           "current->mm->map_count", "current->real_parent->tgid", "uid"]
STRINGS = ["comm", "current->comm", "current->real_parent->comm", "file->f_inode->i_sb->s_id",
           "file->f_path.dentry->d_name.name", "file->f_inode->i_sb->s_type->name",
           "str(file->f_path.dentry->d_name.name, 4)"]
WORDS = ["pointers", "pointer", "zero", "version", "vers", "uevent_seqnum", "proc", "pipefs", ""]


@pytest.fixture(scope="module")
def vmm(shared_guest):
    put_program(shared_guest, "pointers")
    with shared_guest.attach(*EXACT, socket=True) as vmm:
        yield vmm
        assert vmm.stop() == 0
    shared_guest.assert_clean_log()


def outcome(guest, vmm, command, function, **spec):
    with traced(vmm, function, **spec) as tracer:
        path, = {site["path"] for site in tracer.client.call("callsites.list")
                 if tracer.id in site["tracers"]}
        guest.out(command)
    calls = [{key: event.get(key) for key in ("show", "stack")} for event in tracer.of("entry")
             if event["comm"] == "pointers"]
    return path, calls, tracer.summary["lost"]


def compare(guest, vmm, command, function, **spec):
    """Returns the calls, and the path that they took by default."""
    path, *copied = outcome(guest, vmm, command, function, **spec)
    _, *asked = outcome(guest, vmm, command, function, via="hypercall", **spec)
    assert copied == asked, spec
    return asked[0], path


def random_test(chance):
    if chance.random() < 0.5:
        relation = chance.choice(["==", "!=", "<", ">="])
        return f"({chance.choice(NUMBERS)}) {relation} {chance.choice([0, 1, 4, 8, 12, 16, 120])}"
    relation, ending = chance.choice([("==", ""), ("!=", ""), ("~", "*"), ("!~", "*"), ("~", "?")])
    return f'{chance.choice(STRINGS)} {relation} "{chance.choice(WORDS)}{ending}"'


def test_random_expressions_give_what_the_host_reads(shared_guest, vmm):
    """The guest's tests come before a hypercall too, so their oracle is a test that is shown."""
    chance, paths = random.Random(19), []
    for _ in range(12):
        test = f"{random_test(chance)} {chance.choice(['&&', '||'])} {random_test(chance)}"
        shown = [chance.choice(NUMBERS[:6]), chance.choice(STRINGS)]
        _, every, _ = outcome(shared_guest, vmm, "pointers files", "vfs_read", via="hypercall",
                              show=[*shown, test])
        path, chosen, lost = outcome(shared_guest, vmm, "pointers files", "vfs_read", show=shown,
                                     when=test)
        assert len(every) == 7 and not lost
        assert [call["show"] for call in chosen] == [
            {text: call["show"][text] for text in shown}
            for call in every if call["show"][test] == 1], test
        paths.append(path)
    assert paths.count("ring") >= 9


def test_names_of_any_length_and_place(shared_guest, vmm):
    command = "pointers names 7 400"
    calls, path = compare(shared_guest, vmm, command, OPEN, when="dfd == -77",
                          show=["str(filename, 5)", "filename[0]", "str(filename, 4096) == \"\""])
    assert (len(calls), path) == (400, "ring")
    names = [call["show"]["filename"] for call in
             outcome(shared_guest, vmm, command, OPEN, via="hypercall", when="dfd == -77",
                     show=["filename"])[1]]
    for test, holds in (('filename ~ "ab*"', lambda name: name.startswith("ab")),
                        ('filename == "a"', lambda name: name == "a"),
                        ('filename !~ "b*"', lambda name: not name.startswith("b"))):
        _, chosen, _ = outcome(shared_guest, vmm, command, OPEN, when=f"dfd == -77 && {test}",
                               show=["filename"])
        wanted = [name for name in names if isinstance(name, str) and holds(name)]
        assert wanted and [call["show"]["filename"] for call in chosen] == wanted


@pytest.mark.parametrize("shown", ["filename", "str(filename, 31)", "str(filename, 1)"])
def test_a_string_alone_is_what_the_host_reads(shared_guest, vmm, shown):
    """The guest has a shorter way for it."""
    calls, path = compare(shared_guest, vmm, "pointers names 11 400", OPEN, when="dfd == -77",
                          show=[shown])
    assert (len(calls), path) == (400, "ring")


def test_a_string_alone_may_be_the_kernels(shared_guest, vmm):
    calls, path = compare(shared_guest, vmm, "pointers files", "anon_inode_getf*", when=MINE,
                          show=["name"])
    assert (path, {call["show"]["name"] for call in calls}) == ("ring", {"[eventfd]"})


@pytest.mark.parametrize("spec", [{"show": ["filename"]},
                                  {"show": ["filename", "current->mm->pgd == 0"], "stack": True}],
                         ids=["a string", "more"])
def test_copies_of_any_size_go_round_a_small_ring(kernel, spec):
    with rig.RestoredGuest(kernel) as guest:
        put_program(guest, "pointers")
        with guest.attach(*EXACT, "--ring-size", "64K", socket=True) as vmm:
            calls, path = compare(guest, vmm, "pointers names 9 3000", OPEN, when="dfd == -77",
                                  **spec)
            assert vmm.stop() == 0
        guest.assert_clean_log()
    assert (len(calls), path) == (3000, "ring")


def test_no_address_harms_the_guest_or_reaches_a_device(shared_guest, vmm):
    """The host cannot read a device, so the guest would give another answer if it did."""
    areas = shared_guest.out("echo 1 >/proc/sys/kernel/kptr_restrict; "
                             "grep ioremap /proc/vmallocinfo")
    devices = [int(line.split("-")[0], 16) for line in areas.splitlines()]
    with vmm.client() as client:
        name = int(client.call("guest.read", expr="(void *)&init_uts_ns.name")["value"], 16)
    addresses = [0, 1, 4096, 1 << 46, 1 << 63, (1 << 64) - 1, (1 << 64) - 8192, name, name + 3,
                 name ^ 1 << 60, name - (1 << 30), name + (1 << 29), *devices[:8]]
    calls, path = compare(shared_guest, vmm, f"pointers numbers {' '.join(map(hex, addresses))}",
                          "ksys_readahead", show=["*(u32 *)offset", "str(offset, 13)"])
    assert devices and (len(calls), path) == (len(addresses), "ring")
    assert calls[7]["show"]["str(offset, 13)"] == "Linux"


@pytest.fixture
def second_syscall_probe(shared_guest):
    """A kernel may take a lone one out of its loop at any time, and so a frame off the stacks."""
    switch = f"{TRACEFS}/events/raw_syscalls/sys_enter/enable"
    shared_guest.out(f"echo 1 >{switch}")
    yield
    shared_guest.out(f"echo 0 >{switch}")


@pytest.mark.parametrize("function", ["vfs_read", "kmem_cache_free", "tp:sys_enter",
                                      "tp:sched_process_exec"])
@pytest.mark.parametrize("ret", [False, True])
@pytest.mark.usefixtures("second_syscall_probe")
def test_stacks_are_those_that_the_host_unwinds(shared_guest, vmm, function, ret):
    def stacks(**more):
        path, calls, lost = outcome(shared_guest, vmm, "pointers files", function, when=MINE,
                                    stack=True, ret=ret, **more)
        assert not lost
        return path, {str(call["stack"]) for call in calls}

    with traced(vmm, "ksys_read", "__fput", when=MINE, ret=True):
        (path, copied), (_, asked) = stacks(), stacks(via="hypercall")
    # Which objects are freed in a task, and which in an interrupt, differs from run to run.
    assert path == "ring" and (copied == asked or function == "kmem_cache_free")
    assert len(copied & asked) > len(asked) / 2


def test_plain_reads_and_stacks_need_no_host(shared_guest, vmm):
    """A call that waited for a host that is stopped would be lost."""
    with (traced(vmm, "sys:openat", when=MINE, stack=True) as opens,
          traced(vmm, "vfs_read", when='file->f_inode->i_sb->s_id == "proc" && ' + MINE,
                 show=["file->f_path.dentry->d_name.name"], stack=True) as reads,
          traced(vmm, OPEN, when='comm == "timed"', show=["filename"]) as names):
        opens.client.call("status")
        vmm.send_signal(signal.SIGSTOP)
        try:
            shared_guest.workload("bench --call open --count 100 --comm timed")
            shared_guest.out("pointers files")
        finally:
            vmm.send_signal(signal.SIGCONT)
    assert [event["show"]["filename"] for event in names.of("entry")] == [
        "var/lib/service/state.db"] * 100
    entry, = reads.of("entry")
    assert entry["show"] == {"file->f_path.dentry->d_name.name": "version"}
    assert len(entry["stack"]) >= 2


@pytest.mark.parametrize("more", [[], ["current->mm->map_count"]], ids=["alone", "with a field"])
def test_what_we_call_to_read_is_not_counted_as_the_guests(shared_guest, vmm, more):
    """The names at no address make the kernel's own reads fault, and ours. The shell has a fault
    of its own now and then."""
    with (traced(vmm, "*_nofault", count=True) as reads,
          traced(vmm, "fixup_exception", when='comm == "pointers"', count=True) as faults,
          traced(vmm, "*_nofault", when="pid == 1") as rejected):
        shared_guest.out("pointers names 7 100")
        own = [each.client.call("tracer.read", id=each.id) for each in (reads, faults)]
        with traced(vmm, OPEN, when="dfd == -77", show=["filename", *more]):
            shared_guest.out("pointers names 7 100")
    assert own[1]
    for rows, counted in zip(own, (reads, faults)):
        assert {str(row["key"]): row["count"] for row in counted.of("count")} == {
            str(row["key"]): 2 * row["count"] for row in rows}
    assert rejected.summary["hits"] == 2 * sum(row["count"] for row in own[0])


def test_an_argument_on_the_stack_can_be_tested(shared_guest, vmm):
    """Those are the seventh argument and the last. Steps have only the registers."""
    for test, holds in ("pgoff == 12345 || uf == 12345", False), ("pgoff == 0 && uf != 1", True):
        with traced(vmm, "do_mmap", when=f"len == 3 * 4096 && !file && ({test})") as tracer:
            shared_guest.out("pointers names 1 0")
        assert tracer.summary["filtered"] and bool(tracer.of("entry", comm="pointers")) == holds


def test_keys_that_the_guest_can_count_need_no_record(shared_guest, vmm):
    with traced(vmm, "ksys_readahead", count=True, by=["fn", "cpu"]) as tracer:
        assert [site["path"] for site in tracer.client.call("callsites.list")
                if site["tracers"]] == ["count"]
        workers = shared_guest.workload("calls --count 300")
    assert sorted((row["key"]["fn"], row["key"]["cpu"], row["count"])
                  for row in tracer.of("count")) == [
        ("ksys_readahead", worker["cpu"], 300) for worker in workers]

"""One script in a Debian guest's own bpftrace and in the host's, at once: the maps are equal."""

import pytest

import rig
from rig import bpf_tool
from rig.bpf_tool import Bpftrace

SUBJECT = '/comm == "subject"/'
FOR_ALL = f"""
kprobe:ksys_readahead {SUBJECT} {{
    @kprobe[(int32)arg0, arg2 - tid, cpu, uid, gid] = sum(arg1);
    @offsets = hist(arg1); @spread = stats(arg1); @names[func, cgroup] = count();
    @parents[curtask->real_parent->tgid] = count(); @began[tid] = nsecs;
}}
kretprobe:ksys_readahead /@began[tid]/ {{
    @kretprobe[(int32)retval, nsecs > @began[tid] ? 1 : 0] = count(); delete(@began[tid]);
}}
kprobe:fput {SUBJECT} {{ @kstack[kstack(2)] = count() }}
kfunc:vfs_open {SUBJECT} {{ @fentry[str(args->path->dentry->d_name.name)] = count() }}
kretfunc:do_sys_openat2 {SUBJECT} {{ @fexit[args->dfd, args->how->flags, retval] = count() }}
kfunc:security_file_open {SUBJECT} {{ @path[path(args->file->f_path)] = count() }}
kprobe:ext4_file_open {SUBJECT} {{ @module[((struct inode *)arg0)->i_ino] = count() }}
tracepoint:sched:sched_process_exec {SUBJECT} {{ @event[args->pid, args->old_pid] = count() }}
tracepoint:sched:sched_process_exit {SUBJECT} {{ @array[args->comm, args->prio] = count() }}
tracepoint:ext4:ext4_sync_file_enter {SUBJECT} {{
    @module_event[args->ino, args->datasync] = count();
}}
tracepoint:raw_syscalls:sys_enter {SUBJECT} {{ @numbers[args->id] = count() }}
tracepoint:syscalls:sys_enter_openat {SUBJECT} {{
    @enter[str(args->filename), args->flags] = count();
}}
tracepoint:syscalls:sys_exit_openat {SUBJECT} {{ @exit[args->ret] = count() }}
tracepoint:syscalls:sys_enter_newfstat {SUBJECT} {{ @renamed[args->fd] = count() }}
tracepoint:syscalls:sys_exit_clone {SUBJECT} {{ @clones[args->ret ? 0 : 1] = count() }}
profile:hz:99 {SUBJECT} {{ @sampled[pid] = 1 }}
interval:ms:20 {{ @ticked = 1 }}
"""
FOR_NEWER = f"""
rawtracepoint:sched_process_fork {SUBJECT} {{ @raw[((struct task_struct *)arg1)->pid] = count() }}
fentry:ext4:ext4_sync_file {SUBJECT} {{ @module_fentry[args.datasync, args.end] = count() }}
END {{ @length = len(@exit); for ($each : @enter) {{ @looped[$each.0.1] = count() }} }}
"""
# Debian 13's bpftrace looks for such a field at four times its offset, in the guest too.
FOR_OLDER = f"tracepoint:sched:sched_process_exec {SUBJECT} {{ @located[str(args->filename)] = 1 }}"
# One CPU at a time: inside the guest, two that add the same key at once can lose a count.
WORK = """
for cpu in 0 1; do workload calls --count 50 --cpu $cpu --comm subject >/dev/null; done
workload open /etc/passwd /nothing /proc/self/ns/pid /etc/passwd --comm subject >/dev/null
cp /usr/bin/sync /tmp/subject; /tmp/subject -d /etc/hostname
cp /usr/bin/dash /tmp/subject
/tmp/subject -c '(:); (:); i=0; while [ $i -lt 3000 ]; do i=$((i+1)); done'
"""


@pytest.fixture(scope="module")
def guest():
    with rig.debian_guest(restored=True) as guest:
        yield guest
        guest.assert_clean_log()


def start_inside(guest, script):
    guest.put("/tmp/script", (bpf_tool.READY + script).encode())
    guest.out("rm -f /tmp/out; bpftrace -B none -f json /tmp/script >/tmp/out 2>&1 &\n"
              "until grep -qs ready /tmp/out || ! kill -0 $!; do sleep 0.2; done; inside=$!")


def end_inside(guest):
    return bpf_tool.maps_in(guest.fetch("kill $inside; wait $inside; cat /tmp/out").decode())


@pytest.mark.long
def test_both_releases_give_the_guests_own_maps(guest):
    start_inside(guest, FOR_ALL + FOR_NEWER)
    with guest.attach(*rig.tracing.EXACT, socket=True) as vmm:
        with (Bpftrace(vmm, FOR_ALL + FOR_NEWER) as newer,
              Bpftrace(vmm, FOR_ALL + FOR_OLDER, suite="bookworm") as older):
            guest.out(WORK)
            ours, olders, theirs = newer.maps(), older.maps(), end_inside(guest)
        assert vmm.stop() == 0
    # The two timers are in different phases, so each can miss a short process.
    for maps in (olders, ours):
        assert maps.pop("@sampled").keys() & theirs["@sampled"].keys()
    del theirs["@sampled"]
    assert len(theirs) == 24 and theirs["@clones"]["1"] == theirs["@clones"]["0"] > 1
    for name in theirs.keys() | ours.keys():
        assert ours.get(name) == theirs.get(name), name
    assert olders.pop("@located") == {"/tmp/subject": 1}
    # Debian 12's bpftrace indents and escapes a stack in its own way.
    for maps in (olders, theirs):
        maps["@kstack"] = {tuple(stack.replace("\\n", " ").split()): count
                           for stack, count in maps["@kstack"].items()}
    assert olders == {name: theirs[name] for name in olders} and len(olders) == 20

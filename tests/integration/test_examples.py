"""Every tracer that we print as an example gives the right answer on the stock kernels.

The examples are found, not listed, so a new one fails here until ANSWERS has its row. A function
that is inlined into some caller is no fit example: tests/programs/examples.c must reach it by each.
"""

import fnmatch
import subprocess

import pytest

import rig
from guest_images import initramfs
from rig.examples import printed_tracers

PID = 30000
FREES = "as many as the guest's own tracepoint"
SOME = "at least one"
SYNCS = {"*_sys_fsync": 5, "*_sys_fdatasync": 7}
# For --trace and --if: the calls that the program makes, by function. A glob may match others too.
ANSWERS = {
    ("*", None): {"vfs_read": 4, "vfs_write": 4, **SYNCS},
    ("vfs_*", None): {"vfs_read": 4, "vfs_write": 4},
    ("vfs_*", 'comm == "cat"'): {"vfs_read": 0, "vfs_write": 2},
    ("vfs_*", "err"): {"vfs_truncate": 1, "vfs_read": 0},
    ("vfs_*", "err == EACCES || duration > 5ms"): {"vfs_truncate": 1},
    ("vfs_read", None): {"*": 4},
    ("vfs_read", 'count > 4096 && comm == "postgres"'): {"*": 2},
    ("vfs_write", None): {"*": 4},
    ("*_sys_fsync,*_sys_fdatasync", None): {"*": 12, **SYNCS},
    ("sys:f*sync", None): {"*": 12, "fsync": 5, "fdatasync": 7},
    ("*sys_mount", "err"): {"*": 2},
    ("*_sys_mount", "err == EINVAL"): {"*": 1},
    ("bprm_execve", None): {"*": 2},
    ("security_file_open", None): {"*": 7},
    ("do_sys_openat2", None): {"*": 5},
    ("do_sys_openat2", 'filename ~ "/etc/*"'): {"*": 3},
    ("kmem_cache_alloc*", 'caller ~ "*alloc*_file" && comm == "cat"'): {"*": 2},
    ("kmem_cache_free", None): {"*": FREES},
    ("tcp_*", None): {"tcp_v4_init_sock": 1, "tcp_close": 1},
    ("virtio_blk:virtblk_probe", None): {"*": 1},
    ("sys:*", 'comm == "postgres"'): {"fsync": 5, "fdatasync": 7, "mount": 2, "setuid": 0},
    ("sys:*", 'comm == "cat"'): {"write": 2, "setuid": 1, "truncate": 1, "fsync": 0},
    ("sys:open*", None): {"*": 5, "openat2": 1},
    ("sched:sched_switch", None): {"*": SOME},
    ("sched:sched_switch,sched:sched_wak*", None): {"sched:sched_switch": SOME},
    ("sock:inet_sock_set_state", None): {"*": SOME},
    ("tracepoint:task:task_rename", 'args->newcomm == "cat"'): {"*": 1},
    ("profile:hz:99", None): {"*": SOME},
}
# These fit only one build, CPU or module. test_traps.py and test_developer.py have their answers.
PARTICULAR = {("vfs_read+0x24", None), ("line:fs/open.c:1402", None),
              ("watch:panic_timeout:4", None), ("watch:my_module:table+0x18", "value == 0"),
              ("planted:*", None), ("vfs_write", "err")}
EVENT = "/sys/kernel/tracing/events/kmem/kmem_cache_free"

stock_kernels = rig.on_kernels("arm64-trixie", long=rig.ALL)


def question_of(tracer):
    return ",".join(tracer["functions"]), tracer.get("if")


@pytest.fixture(scope="module")
def client(kernel, shared_guest, tmp_path_factory):
    program = tmp_path_factory.mktemp("examples") / "examples"
    subprocess.run([initramfs.COMPILER[kernel.arch], "-D_GNU_SOURCE", "-O2", "-static", "-s",
                    rig.CHECKOUT / "tests/programs/examples.c", "-o", program], check=True)
    shared_guest.put("/bin/examples", program.read_bytes())
    shared_guest.out("mkdir -p /etc")
    with shared_guest.attach("--max-overhead", "100", "--on-full", "wait", socket=True) as vmm:
        yield vmm.client()
        assert vmm.stop() == 0


def run_the_program(guest):
    """Returns how many objects it has freed."""
    guest.out(f"echo 'common_pid == {PID}' >{EVENT}/filter && echo 1 >{EVENT}/enable && "
              f"examples {PID} $(basename $(readlink /sys/block/vda/device)) && "
              f"echo 0 >{EVENT}/enable")
    return int(guest.out("grep -c ' kmem_cache_free: ' /sys/kernel/tracing/trace"))


def test_each_example_has_its_answer():
    assert {question_of(tracer) for tracer in printed_tracers()} == {*ANSWERS, *PARTICULAR}


@stock_kernels
def test_the_examples_count_every_call(shared_guest, client):
    ids = {}
    for patterns, condition in ANSWERS:
        ids[patterns, condition] = client.call("tracer.attach", {
            "functions": [patterns], "by": ["fn"], "if": f"pid == {PID} && ({condition})"
            if condition else f"pid == {PID}"})["id"]
    frees = run_the_program(shared_guest)
    wrong = []
    for question, answer in ANSWERS.items():
        rows = client.call("tracer.detach", id=ids[question]).get("aggregates", [])
        counts = {row["key"]["fn"].split(".")[0]: row["count"] for row in rows}
        for glob, wanted in answer.items():
            counted = sum(counts[name] for name in fnmatch.filter(counts, glob))
            if counted != {FREES: frees, SOME: max(counted, 1)}.get(wanted, wanted):
                wrong.append((question, glob, counted))
    assert frees and not wrong


@stock_kernels
def test_every_name_in_an_example_exists(shared_guest, client):
    """Those of --graph and in expressions too. A reader has ext4 loaded if the example needs it."""
    shared_guest.out("modprobe ext4")
    for tracer in printed_tracers():
        if set(tracer) > {"functions"} and question_of(tracer) not in PARTICULAR:
            never = f"pid == {PID} && ({tracer['if']})" if "if" in tracer else f"pid == {PID}"
            graph = [pattern for pattern in tracer.get("graph", []) if pattern != "*"]
            attached = client.call("tracer.attach", {**tracer, "if": never, "graph": graph})
            assert client.call("tracer.detach", id=attached["id"])["complete"], tracer

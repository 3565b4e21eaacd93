"""Users, cgroups, addresses, vectors, per-CPU data and text, against the guest's own answers."""

import contextlib
import datetime
import re
import subprocess

import pytest

import rig
from rig.process import CHECKOUT
from rig.programs import put_program
from rig.tracing import EXACT, syscall, traced

pytestmark = rig.on_kernels("arm64-trixie", "x86_64-trixie", long=rig.ALL)

PROBE = "ksys_readahead"
SECOND_ARGUMENT = {"arm64": "regs[1]", "riscv64": "a1", "x86_64": "si"}
# The compiler's target, the entry of execve() and its second argument. Debian's riscv64 has none.
NARROW = {"arm64": ("armv7a-linux-gnueabi", "__arm64_compat_sys_execve", "regs[1]"),
          "x86_64": ("i386-linux-gnu", "__ia32_compat_sys_execve", "cx")}


@pytest.fixture(scope="module")
def guest(shared_guest):
    put_program(shared_guest, "loopback")
    shared_guest.out("ip link set lo up && ip address add 2001:db8::5/128 dev lo")
    return shared_guest


@pytest.fixture(scope="module")
def vmm(guest):
    with guest.attach(*EXACT, socket=True) as vmm:
        yield vmm
        assert vmm.stop() == 0
    guest.assert_clean_log()


def read(vmm, expression):
    """The value, without the type that stands before it."""
    done = rig.run("--socket", vmm.socket, "read", expression, program=rig.VMMCTL)
    assert done.status == 0, done.stderr
    return done.stdout.strip().rpartition(") ")[2]


def shown(tracer):
    return [list(event["show"].values()) for event in tracer.of("entry")]


@contextlib.contextmanager
def text_through(vmm, *arguments):
    """`vmmctl trace`, whose output is there after the block."""
    with rig.Process(rig.VMMCTL, "--socket", vmm.socket, "trace", *arguments) as client:
        client.err.expect(r"vmmctl: tracing.*\n" * max(arguments.count("--trace"), 1))
        yield client
        assert client.stop() == 0


TEXT_FLAGS = ("--rows", "2", "--wall-clock", "--trace", PROBE, "--if", "offset == 0",
              "--trace", PROBE, "--by", "offset > 0 ? offset > 1 ? offset > 3 ? 4 : 2 : 1 : 0")


def check_text(guest, tracing):
    """The guest's clock is set twice, and each call must have the time that it had there."""
    def now():
        return datetime.datetime.fromisoformat(guest.out("date -u +%FT%T").strip())

    spans = []
    with tracing as process:
        for date in ("2031-05-06 07:08:09", "2040-02-29 21:00:00"):
            guest.out(f"date -u -s '{date}'")
            began = now()
            guest.workload("calls --count 10 --cpu 0")
            spans.append((began, now()))
            process.out.expect(f"^-- {date[:10]} ")
    days = re.findall(r"^-- (\S+) by the guest's clock", process.stdout, re.MULTILINE)
    times = re.findall(rf"^(\d\d:\d\d:\d\d)\.\d{{6}} .* {PROBE}\(", process.stdout, re.MULTILINE)
    assert len(days) == len(times) == 2, process.stdout
    for day, time, (began, ended) in zip(days, times, spans):
        assert began <= datetime.datetime.fromisoformat(f"{day}T{time}") <= ended
    assert re.search(r"up to 2040-02-29 21:0\d:\d\d UTC\n +12 \|#+\| 4\n +4 \|#+ +\| 2\n"
                     r"  \(2 more rows left out, with 4 calls\)\n", process.stdout), process.stdout
    return process


@contextlib.contextmanager
def text_of_vmm(guest):
    with guest.attach(*TEXT_FLAGS, output=False) as vmm:
        yield vmm
        assert vmm.stop() == 0


def test_rows_and_times_of_day(guest):
    """It comes before the first test that asks for `vmm`, which then holds the guest."""
    assert "through" not in check_text(guest, text_of_vmm(guest)).stderr


def test_connections_have_addresses_ports_and_users(guest, vmm):
    common = "sk->__sk_common"
    with (traced(vmm, "tcp_connect", show=[
            "uid", f"ntohs({common}.skc_dport)", f"{common}.skc_num",
            f"{common}.skc_family == AF_INET ? ntop({common}.skc_daddr) : "
            f"ntop({common}.skc_v6_daddr)"]) as sockets,
          traced(vmm, "security_socket_connect", when="uid == 1234", count=True,
                 by=["ntop(address)"]) as asked):
        four = int(guest.out("loopback 127.0.0.5 8080 1234"))
        six = int(guest.out("loopback 2001:db8::5 443 1234"))
        root = int(guest.out("loopback ::1 22 $(id -u)"))
    assert shown(sockets) == [[1234, 8080, four, "127.0.0.5"], [1234, 443, six, "2001:db8::5"],
                              [int(guest.out("id -u")), 22, root, "::1"]]
    assert {row["key"]["ntop(address)"]: row["count"] for row in asked.of("count")} == {
        "127.0.0.5": 1, "2001:db8::5": 1}


def test_cgroups_are_those_of_proc(guest, vmm):
    def own_and_seen(folder):
        with traced(vmm, PROBE, show=["cgroup"]) as tracer:
            lines = guest.out(f"mkdir -p {folder} && sh -c 'echo $$ >{folder}/cgroup.procs && "
                              "workload calls --count 1 --cpu 0 >/dev/null; cat /proc/self/cgroup'")
        return lines.split(), shown(tracer)

    guest.out("mkdir /one /two && mount -t cgroup -o none,name=systemd none /one")
    own, seen = own_and_seen("/one/old/unit")
    assert "1:name=systemd:/old/unit" in own and seen == [["/old/unit"]]
    guest.out("mount -t cgroup2 none /two")
    own, seen = own_and_seen("/two/system.slice/web.service")
    assert f"0::{seen[0][0]}" in own and seen == [["/system.slice/web.service"]]
    assert read(vmm, "cgroup(init_task)") == '"/"'


def check_32_bit_vector(guest, vmm, tmp_path):
    target, entry, register = NARROW[guest.kernel.arch]
    subprocess.run(["clang-19", f"--target={target}", "-O1", "-nostdlib", "-static", "-fno-pic",
                    "-fuse-ld=lld", CHECKOUT / "tests/programs/exec32.c", "-o",
                    tmp_path / "exec32"], check=True)
    guest.put("/bin/exec32", (tmp_path / "exec32").read_bytes())
    with traced(vmm, entry, show=[f"argv(((struct pt_regs *)arg0)->{register})"]) as tracer:
        said = guest.out("exec32").strip()
    assert shown(tracer) == [[f"/bin/echo {said}"]]


def test_vectors_in_user_and_kernel_memory(guest, vmm, tmp_path):
    vector = f"argv(((struct pt_regs *)arg0)->{SECOND_ARGUMENT[guest.kernel.arch]})"
    with (traced(vmm, syscall(guest.kernel, "execve"), when=f'{vector} ~ "/bin/echo *"',
                 show=[vector]) as user,
          traced(vmm, "call_usermodehelper_setup", show=["argv(argv)"]) as helper):
        guest.out("/bin/echo one two && /bin/echo $(seq 2000) >/dev/null")
        guest.sh("mount -t nosuch none /proc")
    long = " ".join(["/bin/echo", *map(str, range(1, 2001))])
    assert shown(user) == [["/bin/echo one two"], [long[:4096] + "…"]]
    assert shown(helper) == [[f"{guest.out('cat /proc/sys/kernel/modprobe').strip()} "
                              "-q -- fs-nosuch"]]
    if "CONFIG_COMPAT" in guest.kernel.config:
        check_32_bit_vector(guest, vmm, tmp_path)


def test_symbols_and_containers(guest, vmm):
    address = int(guest.out("grep -m1 ' vfs_read$' /proc/kallsyms").split()[0], 16)
    assert read(vmm, f"ksym({address:#x} + 8)") == '"vfs_read"'
    assert 0 < int(read(vmm, "jiffies")) < 2**40
    comm = guest.out("cat /proc/1/comm").strip()
    first = "container_of(init_task.tasks.next, struct task_struct, tasks)"
    assert read(vmm, f"{first}->comm") == f'"{comm}"'


def test_per_cpu_variables(guest, vmm):
    def timer_softirqs():
        return [int(word) for word in guest.out("grep ' TIMER:' /proc/softirqs").split()[1:3]]

    with traced(vmm, PROBE, show=["runqueues.cpu", "this_cpu_ptr(&runqueues)->curr->pid",
                                  "per_cpu(runqueues, !cpu).cpu"]) as tracer:
        workers = guest.workload("calls --count 1")
    assert sorted(shown(tracer)) == sorted(
        [worker["cpu"], worker["tid"], 1 - worker["cpu"]] for worker in workers)
    before = timer_softirqs()
    seen = [int(read(vmm, f"per_cpu(kstat, {cpu}).softirqs[TIMER_SOFTIRQ]")) for cpu in (0, 1)]
    assert all(low <= count <= high for low, count, high in zip(before, seen, timer_softirqs()))
    guest.out("loopback 127.0.0.1 7 0")
    packets = " + ".join(
        f"*(long *)&per_cpu_ptr(init_net.loopback_dev->lstats, {cpu})->packets" for cpu in (0, 1))
    before, seen, after = (int(text) for text in (
        guest.out("cat /sys/class/net/lo/statistics/rx_packets"), read(vmm, packets),
        guest.out("cat /sys/class/net/lo/statistics/rx_packets")))
    assert 0 < before <= seen <= after


def test_what_was_asked_for_comes_first_and_fits(guest, vmm):
    with text_through(vmm, "--trace", "bprm_execve", "--show", "bprm->filename",
                      "--trace", "security_file_open", "--show", "path(file)") as client:
        guest.out("/bin/cat /proc/uptime")
    assert re.search(r'security_file_open\(…\) path\(file\)="/proc/uptime"', client.stdout)
    assert re.search(r'bprm_execve\(…\) bprm->filename="/bin/cat"', client.stdout)
    assert max(map(len, client.stdout.splitlines())) <= 100, client.stdout


def test_rows_and_times_of_day_through_the_socket(guest, vmm):
    check_text(guest, text_through(vmm, *TEXT_FLAGS))
    assert "through the vmm" in check_text(guest, text_of_vmm(guest)).stderr

"""A BPF tool as a process: its status, its signals, and how it and the run end each other."""

import errno
import os
import re
import shutil
import signal
import subprocess

import pytest

import rig
from rig import libvirt, screen

# It waits a while for a second signal, and needs vmm for its uname() until the end.
COUNTER = ["/usr/bin/python3", "-Suc", """if True:
    import os, signal
    awaited = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    print("ready", os.getpid(), os.getppid())
    got = [signal.sigwait(awaited)]
    while more := signal.sigtimedwait(awaited, 0.4):
        got.append(more.si_signo)
    print("got", *(signal.Signals(number).name for number in got), "on", os.uname().release)
    raise SystemExit(42)"""]
ATTACHES = ["bpftrace", "-e", 'BEGIN { printf("ready\\n") } kprobe:ksys_readahead { @ = count() }']


def ready(process):
    """The pids of the tool and of its launcher."""
    return [int(pid) for pid in process.out.expect(r"ready (\d+) (\d+)\n").groups()]


def signals_got(process, guest):
    return re.search(rf"got (.*) on {re.escape(guest.kernel.release)}\n", process.stdout)[1].split()


def direct(guest, *command, flags=(), **options):
    return rig.Process(rig.VMM, "--qmp", guest.qmp, *flags, "--bpf", *command, **options)


def through(holder, *command, **options):
    return rig.Process(rig.VMMCTL, "--socket", holder.socket, "bpf", *command, **options)


@pytest.mark.parametrize("arguments, status, message", [
    (["--bpf"], 2, "--bpf takes the rest of the line"),
    (["--bpf=true"], 2, "--bpf takes the rest of the line"),
    (["--bpf", "--json", "true"], 2, "--bpf takes the rest of the line"),
    (["--top", "--bpf", "true"], 2, "--top cannot go with --bpf"),
    (["--ps", "--bpf", "true"], 2, "cannot go with --bpf"),
    (["--cleanup", "--bpf", "true"], 2, "--cleanup does nothing else"),
    (["--bpf", "no-such-tool", "--help"], 1, "there is no 'no-such-tool' on the PATH"),
    (["--bpf", "/etc/passwd"], 1, "/etc/passwd is no program"),
    (["--bpf", "true"], 1, "absent.sock"),
    (["--bpf", "bpftrace", "-c", "ls", "-e", "k:f /pid == cpid/ {}"], 1, "cpid is no process"),
    (["--bpf", "true", "bpftrace", "-c", "ls", "-e", "k:f { @tcpid = 1 }"], 1, "absent.sock"),
    (["--bpf", "bpftrace", "-e", "k:f { @[cgroup_path(cgroup)] = 1 }"], 1, "cgroup_path() is not"),
    (["--bpf", "true", "bpftrace", "-e", "k:cgroup_path_ns { @ = 1 }"], 1, "absent.sock"),
    (["--bpf", "opensnoop-libbpf", "-p", "1", "-Tc"], 1, "callers are user stacks"),
    (["--bpf", "true", "opensnoop", "-n", "cc"], 1, "absent.sock"),
])
def test_refusals(tmp_path, arguments, status, message):
    vmm = rig.run("--qmp", tmp_path / "absent.sock", *arguments)
    assert (vmm.status, vmm.stdout, vmm.stderr.count("\n")) == (status, "", 1)
    assert message in vmm.stderr


def test_the_pid_of_a_hosts_command_is_refused_in_a_script_too(tmp_path):
    (tmp_path / "x.bt").write_text("#!/usr/bin/env bpftrace\nkprobe:vfs_read /pid == cpid/ {}\n")
    vmm = rig.run("--qmp", tmp_path / "absent.sock", "--bpf", tmp_path / "x.bt", "-c", "ls")
    assert vmm.status == 1 and "cpid is no process" in vmm.stderr


@pytest.mark.parametrize("form", ['echo "$0" | "$@" -', '"$@" /dev/stdin <<<"$0"',
                                  '"$@" <(echo "$0")'])
def test_a_script_in_a_pipe_is_checked_and_still_reaches_the_tool(shared_guest, tmp_path, form):
    (tmp_path / "bpftrace").write_text('#!/bin/sh\nshift 2; exec cat "$1"\n')
    (tmp_path / "bpftrace").chmod(0o755)

    def run(script):
        return rig.run("-c", form, script, rig.VMM, "--qmp", shared_guest.qmp, "--bpf",
                       tmp_path / "bpftrace", "-c", "ls", program="bash")

    assert "cpid is no process" in run("k:f /pid == cpid/ {}").stderr
    assert run("k:f /pid == 1/ {}").stdout == "k:f /pid == 1/ {}\n"


def test_a_host_without_user_namespaces(tmp_path):
    """The limit is that of a namespace of our own."""
    vmm = rig.run("-Ur", "sh", "-c", 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"', "sh",
                  rig.VMM, "--qmp", tmp_path / "absent.sock", "--bpf", "true", program="unshare")
    assert vmm.status == 1 and "user.max_user_namespaces" in vmm.stderr


def test_a_signal_before_there_is_a_guest(tmp_path):
    vmm = rig.Process(rig.VMM, "--qmp", tmp_path / "absent.sock", "--wait", "--bpf", "echo", "ran")
    vmm.err.expect("waiting")
    assert (vmm.stop(), vmm.stdout) == (130, "")


def test_it_has_our_descriptors_and_gives_its_status(shared_guest, tmp_path):
    """Signals that a background job has had ignored are as usual for it."""
    (tmp_path / "private").mkdir(0o700)
    if not os.getuid():
        os.chown(tmp_path / "private", 65534, 65534)
    script = ("id -u; cat; echo aside >&2; touch private/file; ulimit -l unlimited; umask; "
              "grep -E '^Sig(Ign|Blk)' /proc/self/status | cut -f 2; exit 7")
    vmm = rig.Process("sh", "-c", 'trap "" INT CHLD; umask 027; exec "$@"', "sh", rig.VMM, "--qmp",
                      shared_guest.qmp, "--bpf", "sh", "-c", script, cwd=tmp_path)
    vmm.write("typed\n")
    vmm.popen.stdin.close()
    assert (vmm.wait(), vmm.stderr) == (7, "aside\n")
    *said, blocked, ignored = vmm.stdout.split()
    # Signals 32 and 33 are the C library's own, and whatever `make` starts has one of them ignored.
    assert (said, int(blocked, 16), int(ignored, 16) & ~(3 << 31)) == (["0", "typed", "0027"], 0, 0)
    assert (tmp_path / "private/file").stat().st_uid == os.getuid()


@pytest.mark.parametrize("sends, expected", [
    ([(os.kill, signal.SIGINT)], "SIGINT"),
    ([(os.killpg, signal.SIGINT)], "SIGINT"),
    ([(os.kill, signal.SIGINT), (os.killpg, signal.SIGINT)], "SIGINT"),
    ([(os.kill, signal.SIGTERM)], "SIGINT"),
    ([(os.killpg, signal.SIGTERM)], "SIGTERM"),
], ids=["alone", "group", "as-timeout-does", "terminated", "group-terminated"])
def test_it_gets_one_signal(shared_guest, sends, expected):
    vmm = direct(shared_guest, *COUNTER)
    ready(vmm)
    for send, number in sends:
        send(vmm.pid, number)
    assert (vmm.wait(), signals_got(vmm, shared_guest)) == (42, [expected])
    assert ("SIGTERM: interrupting" in vmm.stderr) == (sends[0][1] == signal.SIGTERM)


@pytest.mark.parametrize("send, number", [(os.kill, signal.SIGINT), (os.killpg, signal.SIGINT),
                                          (os.kill, signal.SIGTERM)],
                         ids=["alone", "group", "terminated"])
def test_a_signal_between_two_waits_breaks_off_one_later_wait(shared_guest, send, number):
    vmm = direct(shared_guest, "/usr/bin/python3", "-Suc", """if True:
        import ctypes, os, signal
        libc, event = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(16)
        epoll = libc.epoll_create1(0)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        before = {libc.epoll_wait(epoll, event, 1, 100) for _ in range(7)}
        print("ready", os.getpid(), os.getppid())
        signal.sigwait([signal.SIGINT])
        while not libc.epoll_wait(epoll, event, 1, 100):
            pass
        print(before, ctypes.get_errno(), {libc.epoll_wait(epoll, event, 1, 100) for _ in range(7)})
        """)
    ready(vmm)
    send(vmm.pid, number)
    assert (vmm.wait(), vmm.stdout.splitlines()[1:]) == (0, [f"{{0}} {errno.EINTR} {{0}}"])


def test_it_has_the_terminal(shared_guest):
    with screen.Terminal(rig.VMM, "--qmp", shared_guest.qmp, "--bpf", "sh", "-c",
                         'read -r line; test -t 1 && echo "read $line"; exec "$@"', "sh",
                         *COUNTER) as terminal:
        terminal.type("hello\n")
        terminal.wait_for(lambda lines: "ready" in "".join(lines), "the tool")
        terminal.type("\x03")
        assert terminal.shell.out.expect(r"status (\d+)")[1] == b"42"
        assert [line.split(" on ")[0] for line in terminal.lines() if line and "ready" not in line
                ] == ["hello", "read hello", "^Cgot SIGINT"]


def test_a_duration_ends_a_scripts_child_and_tracers_run_beside_it(shared_guest):
    with shared_guest.attach("--trace", "ksys_readahead", "--limit", "1", "--duration", "2s",
                             bpf=["sh", "-c", 'trap : INT; "$@"; exit 9', "sh", *COUNTER]) as vmm:
        shared_guest.workload("calls --count 1 --cpu 0")
        assert (vmm.wait(), signals_got(vmm, shared_guest)) == (9, ["SIGINT"])
        assert "the --duration is over: interrupting sh\n" in vmm.stderr
        assert len(rig.of_type(vmm.events(), "entry")) == 1
        assert rig.of_type(vmm.events(), "end", reason="duration", status=9)


@pytest.mark.parametrize("victim, status, message", [
    ("tool", 137, "^$"), ("launcher", 1, "launcher has died of signal 9"),
    ("vmm", -9, "so the tool fails")])
def test_a_death(shared_guest, victim, status, message):
    vmm = direct(shared_guest, *COUNTER)
    os.kill(dict(zip(["tool", "launcher", "vmm"], [*ready(vmm), vmm.pid]))[victim], signal.SIGKILL)
    assert vmm.wait() == status and re.search(message, vmm.stderr)


def test_a_call_of_another_abi_kills(shared_guest):
    """It is getpid() for x32, whose bpf() has another number than ours."""
    vmm = direct(shared_guest, "sh", "-c", 'ulimit -c 0; exec "$@"', "sh", "/usr/bin/python3",
                 "-Sc", "import ctypes; ctypes.CDLL(None).syscall(0x40000000 + 39)")
    assert vmm.wait() == 128 + signal.SIGSYS


@pytest.mark.long
def test_trace_pipe(shared_guest):
    script = 'BEGIN { debugf("answer %d", 6 * 7); exit() }'
    vmm = direct(shared_guest, "sh", "-c", 'bpftrace -qe "$0" >&2; head -n 1 "$1"', script,
                 "/sys/kernel/debug/tracing/trace_pipe", env=rig.bpf.tools("trixie"))
    assert vmm.wait() == 0 and vmm.stdout.endswith("answer 42\n")


@pytest.mark.long
@rig.on_kernels("arm64-trixie+16k")
def test_another_page_size_is_told(kernel):
    vmm = rig.run("--kernel", kernel.vmlinuz, "--console", "none", "--bpf", "true")
    assert vmm.status == 0 and "the guest's pages have 16384 bytes" in vmm.stderr


def test_an_ordinary_user(kernel):
    """QEMU is that user's too, and so needs copies of its files."""
    user = libvirt.NOBODY if not os.getuid() else ["env"]
    folder = rig.process.short_folder()
    try:
        folder.chmod(0o777)
        for file in (rig.VMM, kernel.vmlinuz):
            shutil.copy(file, folder)
            (folder / file.name).chmod(0o755)
        vmm = rig.run(*user[1:], "./vmm", "--kernel", "vmlinuz", "--console", "none", "--cpus", "3",
                      "--backend", "qemu", "--bpf", "sh", "-c",
                      "id -u; uname -r; getconf _NPROCESSORS_ONLN; >made",
                      program=user[0], cwd=folder)
        assert (vmm.status, vmm.stdout.split(), vmm.stderr) == (0, ["0", kernel.release, "3"], "")
        assert (folder / "made").stat().st_uid == (os.getuid() or 65534)
    finally:
        shutil.rmtree(folder)


@pytest.mark.long
def test_a_tool_that_will_not_end_is_killed(shared_guest):
    stubborn = ["sh", "-c", "trap '' INT; echo ready; sleep 1000"]
    vmm = direct(shared_guest, *stubborn, flags=["--duration", "1s"])
    assert vmm.wait() == 1 and "has not ended 30 s after the run" in vmm.stderr
    vmm = direct(shared_guest, *stubborn)
    vmm.out.expect("ready")
    rig.wait_until(lambda: vmm.send_signal(signal.SIGTERM) or vmm.status is not None, "its end")
    assert vmm.wait() == 1 and "told again to end" in vmm.stderr


class TestThroughAHolder:
    @pytest.fixture
    def holder(self, shared_guest):
        with shared_guest.attach(socket=True) as vmm:
            yield vmm

    def test_several_tools_end_with_it(self, shared_guest, holder):
        first, second = through(holder, *COUNTER), direct(shared_guest, *COUNTER)
        third = through(holder, *COUNTER)
        for tool in (first, second, third):
            ready(tool)
        assert (third.stop(signal.SIGUSR1), signals_got(third, shared_guest)) == (42, ["SIGUSR1"])
        holder.client().call("quit")
        for tool in (first, second):
            assert (tool.wait(), signals_got(tool, shared_guest)) == (42, ["SIGINT"])
            assert "vmm has been told to quit: interrupting" in tool.stderr
        assert holder.wait() == 0

    def test_with_tracers_and_a_duration(self, shared_guest, holder, tmp_path):
        vmm = direct(shared_guest, *COUNTER, flags=[
            "--trace", "ksys_readahead", "-o", tmp_path / "out.jsonl", "--duration", "2s"])
        ready(vmm)
        shared_guest.workload("calls --count 3 --cpu 0")
        assert (vmm.wait(), signals_got(vmm, shared_guest)) == (42, ["SIGINT"])
        events = rig.read_jsonl(tmp_path / "out.jsonl")
        assert len(rig.of_type(events, "entry")) == 3 and events[-1]["status"] == 42
        assert holder.stop() == 0

    def test_its_death_fails_the_tool(self, holder):
        tool = through(holder, *COUNTER)
        ready(tool)
        holder.stop(signal.SIGKILL)
        assert tool.wait() == 1 and "the vmm that had the guest has gone" in tool.stderr

    def test_a_client_that_is_no_launcher(self, holder):
        with pytest.raises(rig.RpcError, match="another release"):
            holder.client().call("bpf.open", version=0)
        chatter = subprocess.run(["socat", "-t", "60", "-", f"UNIX-CONNECT:{holder.socket}"],
                                 input=b'{"id":1,"method":"bpf.open","params":{"version":1}}\n',
                                 capture_output=True, timeout=rig.DEADLINE)
        assert b'"result":{}' in chatter.stdout
        assert holder.client().call("status")["state"] == "running" and holder.stop() == 0

    def test_a_dead_clients_programs_go(self, shared_guest, holder):
        tool = through(holder, *ATTACHES, env=rig.bpf.tools("trixie"))
        tool.out.expect("ready")
        client = holder.client()
        assert "ksys_readahead" in [site["fn"] for site in client.call("callsites.list")]
        tool.stop(signal.SIGKILL)
        rig.wait_until(lambda: "ksys_readahead" not in
                       [site["fn"] for site in client.call("callsites.list")], "the site to go")
        assert holder.finish()[-1]["status"] == 0
        shared_guest.assert_clean_log()


def launched(kernel, script, run, **options):
    return rig.LaunchedGuest(kernel, run=run, output=False, bpf=[
        "env", *(f"{name}={value}" for name, value in rig.bpf.tools("trixie").items()),
        "bpftrace", "-q", "-e", script], **options).vmm


@rig.on_kernels("arm64-trixie", long=rig.ONE_PER_CPU)
def test_a_launched_guest_waits_for_the_tool_and_ends_it(kernel):
    """Its clock must run meanwhile, or the tool's would be ahead of it."""
    vmm = launched(kernel, """
        kprobe:do_one_initcall /@first == 0/ { @first = 1; @sane = elapsed >> 40 ? 0 : 1 }
        kprobe:smp_init { @boot = count() } kprobe:ksys_readahead { @calls[cpu] = count() }""",
                   "workload calls --count 5")
    assert vmm.wait() == 0
    assert sorted(filter(None, vmm.stdout.splitlines())) == [
        "@boot: 1", "@calls[0]: 5", "@calls[1]: 5", "@first: 1", "@sane: 1"]
    assert '"calls":' in vmm.stderr and "the guest has powered off: interrupting" in vmm.stderr


@pytest.mark.long
@pytest.mark.parametrize("command, status, why", [
    ("echo c >/proc/sysrq-trigger", 3, "has panicked"), ("reboot -f", 0, "has left its kernel")])
def test_the_guests_end(kernel, command, status, why):
    vmm = launched(kernel, 'kprobe:ksys_readahead { @ = count() } END { printf("end\\n") }',
                   f"workload calls --count 5; {command}")
    assert (vmm.wait(), vmm.stdout.split()) == (status, ["end", "@:", "10"])
    assert f"the guest {why}: interrupting" in vmm.stderr


@pytest.mark.long
def test_an_attached_guests_reboot_ends_the_tool(kernel):
    with rig.RestoredGuest(kernel) as guest:
        vmm = direct(guest, *ATTACHES, env=rig.bpf.tools("trixie"))
        vmm.out.expect("ready")
        guest.workload("calls --count 5")
        guest.send("reboot -f")
        assert vmm.wait() == 0 and "@: 10" in vmm.stdout
        assert "the guest has left its kernel: interrupting" in vmm.stderr


@pytest.mark.long
@rig.on_kernels("x86_64-trixie")
def test_our_own_vmm_serves_a_tool_from_its_sandbox(kernel):
    vmm = rig.Process(*rig.kvm_host(kernel.arch, "--cpus", 1), "vmm", "--backend", "kvm",
                      "--kernel", kernel.vmlinuz, "--console", "none", "--cpus", "1", "--bpf",
                      rig.bpf.scripts("trixie").parent / "bin/bpftrace", "-qe",
                      "kprobe:smp_init { @[pid, comm] = count(); exit() }")
    assert (vmm.wait(), vmm.stdout.strip()) == (0, "@[1, swapper/0]: 1"), vmm.report()

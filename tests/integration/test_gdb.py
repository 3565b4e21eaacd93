"""--gdb: a real gdb beside a tracer, on a guest that vmm launches."""

import re

import pytest

import rig
from rig import launching
from rig.process import short_folder

# Of ksys_readahead(fd, offset, count).
OFFSET = {"arm64": "$x1", "riscv64": "$a1", "x86_64": "$rsi"}


class Gdb(rig.Process):
    def __init__(self, socket):
        super().__init__("gdb-multiarch", "--quiet", "--nx", "-ex", "set confirm off",
                         "-ex", "set osabi none",
                         "-ex", f"set remotetimeout {rig.DEADLINE:.0f}",
                         "-ex", f"target remote {socket}")
        self._position = 0
        self.reply()

    def reply(self):
        start = self._position
        self._position = self.out.expect(r"\(gdb\) ", start).end()
        return self.out.text(start, self._position)

    def ask(self, command):
        self.write(command + "\n")
        return self.reply()

    def value(self, expression):
        return int(re.search(r"= (\d+)", self.ask(f"print/u (long){expression}"))[1])


def address_of(client, name):
    return client.call("functions.list", pattern=name)[0]["address"]


def wait_until_running(client):
    rig.wait_until(lambda: client.call("status")["state"] == "running", "the guest to run")


def check_session(guest, socket):
    client = guest.vmm.client()
    client.call("events.subscribe")
    guest.wait_for_shell()
    offset = OFFSET[guest.kernel.arch]
    with Gdb(socket) as gdb:
        assert client.call("status")["state"] == "paused"
        gdb.ask(f"break *{address_of(client, 'ksys_readahead')} if {offset} >= 5")
        gdb.write("continue\n")
        wait_until_running(client)
        guest.send("workload calls --count 40 --cpu 1 --comm caller; echo over$?")
        assert "Breakpoint 1" in gdb.reply() and gdb.value(offset) == 5

        # All calls before this one are out, and our pauses move neither the guest nor gdb's vCPU.
        rig.wait_until(lambda: len(rig.of_type(client.events, "entry")) == 5, "five entries")
        assert "caller" in [task["comm"] for task in client.call("guest.ps")]
        assert "ksys_readahead" in str(client.call("guest.stacks", state="R"))
        with pytest.raises(rig.RpcError, match="the debugger holds the guest"):
            client.call("vm.resume")
        gdb.ask("maintenance flush register-cache")
        assert gdb.value(offset) == 5
        before = gdb.value("$pc")
        gdb.ask("stepi")
        assert gdb.value("$pc") != before

        # No stop is lost or told twice where it meets one of our pauses.
        for number in range(6, 30):
            gdb.write("continue\n")
            client.call("guest.stacks", state="R")
            assert "Breakpoint 1" in gdb.reply() and gdb.value(offset) == number
        gdb.ask("delete")
        gdb.write("continue\n")
        guest.expect("over0")
        tracer = client.call("tracer.attach", functions=["ksys_write"], count=True)
        client.call("tracer.detach", id=tracer["id"])
        gdb.send_signal(2)
        assert "SIGINT" in gdb.reply()
        gdb.ask("thread 2")
        gdb.ask("set scheduler-locking on")
        gdb.write("continue\n")
        wait_until_running(client)
        gdb.send_signal(2)
        assert "Thread 2 received signal SIGINT" in gdb.reply()
        assert "etached" in gdb.ask("detach")
    guest.out("true")

    # One that dies leaves neither the guest stopped nor its breakpoint behind.
    with Gdb(socket) as gdb:
        gdb.ask("set breakpoint always-inserted on")
        gdb.ask(f"break *{address_of(client, 'ksys_readahead')}")
    guest.workload("calls --count 3 --cpu 0")
    with Gdb(socket) as gdb:
        gdb.write("continue\n")
        events = guest.finish()
        assert "exited normally" in gdb.reply()
    assert [event["args"]["offset"] for event in rig.of_type(events, "entry")] == [
        *range(40), *range(3)]
    assert len(rig.of_type(events, "return")) == 43
    assert rig.of_type(events, "summary")[0]["complete"]


@rig.on_kernels("arm64-trixie", long=rig.ONE_PER_CPU)
@pytest.mark.parametrize("env", [None, pytest.param("qemu10", marks=pytest.mark.long)])
def test_gdb_stops_a_traced_guest_which_can_then_be_inspected(kernel, env):
    socket = short_folder() / "gdb"
    with rig.LaunchedGuest(kernel, "--gdb", socket, "--trace", "ksys_readahead", "--ret",
                           socket=True, env=env and rig.qemu10()) as guest:
        check_session(guest, socket)
    socket.parent.rmdir()


@pytest.mark.long
@rig.on_kernels("riscv64-trixie")
@pytest.mark.parametrize("env", [None, "qemu10"])
def test_a_breakpoint_is_hit_once_for_each_call(kernel, env):
    """gdb steps off it each time, and QEMU by itself reports some steps that it has not made."""
    socket = short_folder() / "gdb"
    with rig.LaunchedGuest(kernel, "--gdb", socket, socket=True,
                           env=env and rig.qemu10()) as guest:
        client = guest.vmm.client()
        guest.wait_for_shell()
        with Gdb(socket) as gdb:
            gdb.ask("set $hits = 0")
            gdb.ask(f"break *{address_of(client, 'ksys_readahead')} if ++$hits && $a1 % 100 == 99")
            gdb.write("continue\n")
            wait_until_running(client)
            guest.send("workload calls --count 3000 --cpu 1")
            for calls in range(100, 3001, 100):
                assert "Breakpoint 1" in gdb.reply()
                assert (gdb.value("$a1") + 1, gdb.value("$hits")) == (calls, calls)
                gdb.write("continue\n")
        guest.finish()
    socket.parent.rmdir()


@pytest.mark.long
def test_a_paused_start_waits_for_gdb_which_can_kill_the_guest(kernel, tmp_path):
    with launching.start(kernel, "--gdb", "gdb", "--paused", "--exec",
                         launching.busybox_command(kernel, "echo has$?run; sleep 1000"),
                         cwd=tmp_path) as vmm:
        vmm.err.expect("waiting for a debugger")
        with Gdb(f"/proc/{vmm.pid}/cwd/gdb") as gdb:
            place = gdb.value("$pc")
            gdb.ask("shell sleep 5")
            gdb.ask("maintenance flush register-cache")
            assert gdb.value("$pc") == place and "has0run" not in vmm.stdout
            gdb.write("continue\n")
            vmm.out.expect("has0run")
            gdb.send_signal(2)
            gdb.reply()
            gdb.ask("kill")
            assert vmm.wait() == 0


@rig.each_cpu
@pytest.mark.usually_on("x86_64")
def test_a_start_that_waits_for_gdb_misses_no_call(kernel, tmp_path):
    """A tracepoint cannot be armed while the guest stands."""
    with launching.start(kernel, "--gdb", "gdb", "--paused", "--trace", "do_one_initcall",
                         "--count", "--trace", "tp:initcall_start", "--count", "-o", "out.jsonl",
                         "--modules", "none", "--exec", launching.busybox_command(kernel, "true"),
                         append="initcall_debug loglevel=8", cwd=tmp_path) as vmm:
        vmm.err.expect("waiting for a debugger")
        with Gdb(f"/proc/{vmm.pid}/cwd/gdb") as gdb:
            before = gdb.value("$pc")
            gdb.ask("stepi 3")
            assert gdb.value("$pc") != before
            gdb.write("continue\n")
            assert vmm.wait() == 0
    logged = len(re.findall(r"\] calling  \S+ @ 1\b", vmm.stdout))
    assert logged > 300
    assert [(summary["hits"], summary["complete"]) for summary in
            rig.of_type(rig.read_jsonl(tmp_path / "out.jsonl"), "summary")] == [(logged, True)] * 2


def test_a_debugger_that_cannot_be_served_is_refused_before_the_boot(kernel, tmp_path):
    (tmp_path / "file").touch()
    for words, message in [
        ("--gdb file", "--gdb file exists and is not a socket"),
        ("--gdb a --socket a", "need a path each"),
        ("--gdb a --backend kvm", "our VMM has no stub"),
        ("--gdb a --on-reboot continue", "lasts for one boot"),
    ]:
        done = rig.run("--kernel", kernel.vmlinuz, *words.split(), cwd=tmp_path)
        assert done.status in (1, 2) and message in done.stderr, words

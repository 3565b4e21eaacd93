"""The control socket and vmmctl, on one guest that vmm attaches to."""

import contextlib
import json
import signal
import socket
import stat

import pytest

import rig
from rig import schema

PROBE = "ksys_readahead"
STATUS = b'{"jsonrpc":"2.0","id":7,"method":"status"}'


@pytest.fixture
def vmm(shared_guest):
    with shared_guest.attach("--flight", "1M", "--on-full", "wait", "--max-overhead", "100",
                             socket=True) as started:
        yield started
        assert started.stop() == 0
    assert shared_guest.monitor.state() == "running"


class RawClient:
    """Sends bytes as they are, and reads only when asked to."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(rig.DEADLINE)
        self.socket.connect(str(path))
        self.lines = self.socket.makefile("rb")

    def read(self):
        return json.loads(self.lines.readline())

    def exchange(self, data):
        self.socket.sendall(data)
        return self.read()

    def close(self):
        self.lines.close()
        self.socket.close()


def raw_client(vmm):
    return contextlib.closing(RawClient(vmm.socket))


def request(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


def test_every_method_keeps_to_the_schema(shared_guest, vmm):
    shared_guest.out("modprobe dummy")
    client = vmm.client()
    status = client.call("status")
    assert (status["state"], status["kernel"]) == ("running", shared_guest.out("uname -r"))
    assert [row["fn"] for row in client.call("functions.list", pattern=PROBE)] == [PROBE]

    client.call("events.subscribe")
    listing, table, histogram = (
        client.call("tracer.attach", functions=[PROBE], **more)["id"] for more in (
            {"ret": True, "stack": True, "show": ["current->pid"], "name": "all"},
            {"by": ["comm"]}, {"hist": "duration"}))
    assert [row["id"] for row in client.call("events.header")["tracers"]] == [
        listing, table, histogram]
    shared_guest.workload("calls --count 5 --cpu 0 --comm probe")
    [site] = client.call("callsites.list")
    assert (site["fn"], site["tracers"]) == (PROBE, [listing, table, histogram])
    assert [tracer["hits"] for tracer in client.call("tracer.list")] == [5, 5, 5]
    [row] = client.call("tracer.read", id=table)
    assert (row["key"], row["count"]) == ({"comm": "probe"}, 5)
    assert client.call("tracer.detach", id=histogram)["aggregates"][0]["count"] == 5
    assert client.call("tracer.detach", id=listing)["delivered"] == 5
    assert len(rig.of_type(client.events, "return", tracer=listing, err="EBADF")) == 5
    assert client.call("flight.dump")["events"] >= 10
    assert len(rig.of_type(vmm.events(), "entry")) == 5

    assert 1 in [task["pid"] for task in client.call("guest.ps")]
    assert "dummy" in [module["name"] for module in client.call("guest.lsmod")]
    assert any(status["kernel"] in line["message"] for line in client.call("guest.dmesg"))
    assert any("do_wait" in task["stack"] for task in client.call("guest.stacks"))
    for method in "guest.top", "guest.triage":
        assert client.call(method, interval=0.01, rows=1)[0]["kernel"] == status["kernel"]
    assert client.call("guest.read", expr="*(int *)&max_threads") == {
        "type": "int", "value": int(shared_guest.out("cat /proc/sys/kernel/threads-max"))}

    for method, state in ("vm.pause", "paused"), ("vm.resume", "running"), ("vm.pause", "paused"):
        client.call(method)
        assert client.call("status")["state"] == shared_guest.monitor.state() == state
    launcher = vmm.client()
    launcher.call("bpf.open", version=1)
    launcher.close()
    client.call("quit")
    assert client.wait_for_event(type="end")["reason"] == "quit"
    assert vmm.wait() == 0
    assert schema.check_traffic(client) | schema.check_traffic(launcher) == set(schema.METHODS)
    schema.check_lines(vmm.events())


BAD_LINES = [
    (b'{"id":1,"method":', "parse", "malformed JSON"),
    (b"status", "parse", "malformed JSON"),
    (STATUS.decode().encode("utf-16"), "parse", "UTF-8"),
    (b"17", "invalid_request", "an object"),
    (b"[]", "invalid_request", "batch"),
    (b'{"id":1,"method":"status","parms":{}}', "invalid_request", "parms"),
    (b'{"id":1,"method":"status","params":"all"}', "invalid_params", "an object"),
    (request("tracer.atach"), "unknown_method", "tracer.attach"),
    (request("tracer.attach", function=[PROBE]), "invalid_params", "functions"),
    (request("tracer.attach"), "invalid_params", "functions"),
    (request("tracer.attach", functions=[7]), "invalid_params", "array of strings"),
    (request("tracer.attach", functions=[PROBE], ret="yes"), "invalid_params", "true or false"),
    (request("tracer.attach", functions=[PROBE], limit=-1), "invalid_params", "limit"),
    (request("tracer.attach", functions=["vfs_raed"]), "not_found", "vfs_read"),
    (request("tracer.attach", functions=[PROBE], override="0"), "denied", "--allow-writes"),
    (request("tracer.attach", functions=[PROBE], handler="/x.so"), "denied", "--handler"),
    (request("tracer.detach", id="1"), "invalid_params", "whole number"),
    (request("tracer.detach", id=2**32 + 1), "not_found", "4294967297"),
    (request("events.subscribe", on_full="wait"), "denied", "did not launch"),
    (request("guest.read", expr="jifies"), "not_found", "jiffies"),
]


def test_bad_input_is_named_and_the_connection_lives_on(vmm):
    with raw_client(vmm) as client:
        for line, kind, words in BAD_LINES:
            reply = client.exchange(line + b"\n")
            schema.validate(reply, "response")
            assert reply["error"]["data"]["kind"] == kind, line
            assert words in reply["error"]["message"], line
        # These are refused before their line ends.
        for start, kind in (b"[" * 33, "too_deep"), (b'"' + b"x" * 2**20, "too_large"):
            assert client.exchange(start)["error"]["data"]["kind"] == kind
            assert client.exchange(b"the rest\n" + STATUS + b"\n")["id"] == 7
        assert client.exchange(request("tracer.list") + b"\n")["result"] == []


def test_any_framing_is_served(vmm):
    other = vmm.client()
    with raw_client(vmm) as client:
        assert client.exchange(b"\xef\xbb\xbf" + STATUS + b"\r\n")["result"]["protocol"] == 1
        for piece in STATUS[:9], STATUS[9:30], STATUS[30:]:
            client.socket.sendall(piece)
            other.call("status")
        assert "result" in client.exchange(b"\n")
        client.socket.sendall(b'{"method":"status"}\n' + b"".join(
            b'{"id":%d,"method":"status"}\n' % number for number in range(200)))
        assert [client.read()["id"] for _ in range(200)] == list(range(200))
        batch = client.exchange(b'[%s,{"id":"b","method":"none"}]\n' % STATUS)
        assert [(reply["id"], "result" in reply) for reply in batch] == [(7, True), ("b", False)]
        client.socket.sendall(STATUS)
        client.socket.shutdown(socket.SHUT_WR)
        assert client.read()["id"] == 7
        assert client.lines.read() == b""


def test_a_tracer_goes_with_its_connection_unless_kept(vmm):
    with vmm.client() as first:
        first.call("tracer.attach", functions=[PROBE])
        kept = first.call("tracer.attach", functions=[PROBE], keep=True)["id"]
    second = vmm.client()
    rig.wait_until(lambda: [row["id"] for row in second.call("tracer.list")] == [kept], "a detach")


def test_only_a_stale_socket_is_replaced(shared_guest):
    path = shared_guest.folder / "control"
    arguments = "--qmp", shared_guest.qmp, "--socket", path
    path.write_text("precious")
    assert "is not a socket" in rig.run(*arguments).stderr
    assert path.read_text() == "precious"
    path.unlink()
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    with shared_guest.attach("--socket", path) as vmm:
        vmm.wait_for_socket()
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        second = rig.run(*arguments)
        assert second.status == 1 and "in use" in second.stderr
        with rig.Client(path) as client:
            assert client.call("status")["state"] == "running"
        assert vmm.stop() == 0
    assert not path.exists()


def test_64_clients_and_a_slow_one(shared_guest, vmm):
    calls = 80000
    clients = [vmm.client() for _ in range(63)]
    with raw_client(vmm) as slow:
        busy = slow.exchange(request("tracer.attach", functions=[PROBE]) + b"\n")["result"]["id"]
        slow.exchange(request("events.subscribe", tracers=[busy]) + b"\n")
        with raw_client(vmm) as extra:
            assert extra.read()["error"]["data"]["kind"] == "busy"
        rare = clients[0].call("tracer.attach", {"functions": PROBE, "if": "offset % 4000 == 0"})
        for client in clients:
            client.call("events.subscribe", tracers=[rare["id"]])

        shared_guest.workload(f"calls --count {calls} --cpu 0")
        clients[0].call("tracer.detach", id=rare["id"])
        for client in clients:
            client.wait_for_event(type="summary")
            offsets = [event["args"]["offset"] for event in rig.of_type(client.events, "entry")]
            assert offsets == list(range(0, calls, 4000))
        assert clients[0].call("tracer.detach", id=busy)["delivered"] == calls

        events = [slow.read()["params"]]
        while events[-1]["type"] != "summary":
            events.append(slow.read()["params"])
    lost = rig.of_type(events, "lost", slow_client=True)
    schema.check_lines(lost)
    assert lost
    assert len(rig.of_type(events, "entry")) + sum(gap["count"] for gap in lost) == calls


def vmmctl(vmm, *arguments):
    done = rig.run("--socket", vmm.socket, *arguments, program=rig.VMMCTL)
    assert done.status == 0, done.report()
    return done.stdout


def test_vmmctl_commands(shared_guest, vmm):
    shared_guest.out("modprobe dummy")
    kept = vmmctl(vmm, "trace", "--trace", PROBE, "--by", "comm", "--keep").strip()
    shared_guest.workload("calls --count 321 --cpu 0 --comm probe")
    for command, words in [
            (["status"], shared_guest.kernel.release), (["list", "vfs_rea?"], "struct file *"),
            (["tracers"], "321"), (["tracers", kept], "probe"), (["callsites"], PROBE),
            (["ps"], "[kthreadd]"), (["lsmod"], "dummy"), (["dmesg"], "Linux version"),
            (["stacks"], "do_wait+"), (["read", "(char *)&linux_banner"], "Linux version")]:
        assert words in vmmctl(vmm, *command)
        assert rig.parse_jsonl(vmmctl(vmm, "--json", *command))
    assert "321" in vmmctl(vmm, "detach", kept)
    assert "events" in json.loads(vmmctl(vmm, "dump", "--json"))
    for command, state in ("pause", "paused"), ("resume", "running"):
        assert vmmctl(vmm, command) == ""
        assert shared_guest.monitor.state() == state

    for arguments, status, words in [
            (["staus"], 2, "status"), (["detach"], 2, "one id"), (["detach", "99"], 1, "99"),
            (["trace", "vfs_raed"], 1, "vfs_read"), (["list", "vfs_raed"], 1, "vfs_raed")]:
        failed = rig.run(*arguments, program=rig.VMMCTL, env={"EXOTRACE_SOCKET": vmm.socket})
        assert (failed.status, failed.stdout) == (status, "") and words in failed.stderr
    vmmctl(vmm, "quit")
    assert vmm.wait() == 0
    assert "cannot connect" in rig.run("--socket", vmm.socket, "ps", program=rig.VMMCTL).stderr


def test_vmmctl_trace_ends_at_a_limit_a_signal_or_a_time(shared_guest, vmm):
    limited, endless, killed = tracing = [
        rig.Process(rig.VMMCTL, "--socket", vmm.socket, "trace", "--trace", PROBE, *more)
        for more in (["--json", "--limit", "3"], [], [])]
    for process in tracing:
        process.err.expect("^vmmctl: tracing")
    shared_guest.workload("calls --count 10 --cpu 0")
    assert limited.wait() == 0
    entries = rig.of_type(rig.parse_jsonl(limited.stdout), "entry")
    assert [entry["args"]["offset"] for entry in entries] == [0, 1, 2]
    assert endless.stop() == 0
    assert endless.stdout.count("fd=-1000") == 10
    killed.stop(signal.SIGKILL)
    assert vmmctl(vmm, "trace", PROBE, "--duration", "100ms")
    rig.wait_until(lambda: not vmmctl(vmm, "callsites"), "the tracers to go")


def test_completion_asks_vmm_for_functions(vmm):
    done = rig.run("-c", 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=5; _exotrace "$1" "$6" "$5"; '
                   'echo "${COMPREPLY[@]}"', rig.CHECKOUT / "packaging/completion.bash", rig.VMMCTL,
                   "--socket", vmm.socket, "trace", "--trace", "a,ksys_readah",
                   program="bash")
    assert done.stdout == f"a,{PROBE}\n"

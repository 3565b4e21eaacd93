"""A guest that hangs while a tracer is being changed stays open to questions, and can recover."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import rig
from rig.debugger import hang_up
from rig.memory import guest_with_open_memory
from rig.tracing import code_of, traced

HOG = "echo -1 >/proc/sys/kernel/sched_rt_runtime_us; workload hog --ms 36000"


@rig.on_kernels("arm64-bookworm")
def test_a_guest_that_runs_no_work_item_is_kept(kernel):
    with rig.LaunchedGuest(kernel, "--cpus", 1, socket=True,
                           append="rcupdate.rcu_cpu_stall_suppress=1") as guest:
        guest.out("true")
        client = guest.vmm.client()
        client.call("events.subscribe")
        tracer = client.call("tracer.attach", functions=["tp:sched_process_exec"], count=True)
        start = guest.send(HOG)
        guest.expect('"ready"', start)
        with ThreadPoolExecutor() as pool:
            detach = pool.submit(client.call, "tracer.detach", id=tracer["id"])
            rig.wait_until(lambda: client.sent[-1]["method"] == "tracer.detach", "the request")
            other = guest.vmm.client()
            for method in "status", "guest.ps", "guest.dmesg", "guest.stacks", "tracer.list":
                assert other.call(method)
            assert other.call("functions.list", pattern="ksys_read*")
            assert not detach.done()
            detach.result()
        assert "no work item" in client.wait_for_event(type="notice", kind="hung")["message"]
        assert "workload" in client.call("guest.stacks", format="text")
        guest.out("true")
        with traced(guest.vmm, "tp:sched_process_exec", count=True) as again:
            guest.workload("calls --count 1 --cpu 0")
        assert again.summary["hits"] == 1
        assert len(rig.of_type(guest.finish(), "notice", kind="hung")) == 1


@rig.on_kernels("arm64-bookworm")
def test_the_socket_answers_while_a_debugger_holds_the_guest(kernel):
    with rig.RestoredGuest(kernel) as guest:
        path = guest.folder / "gdb"
        guest.monitor.human(f"gdbserver unix:{path},server=on,wait=off")
        original = code_of(guest, "ksys_readahead")
        with guest.attach(socket=True) as vmm:
            client = vmm.client()
            with socket.socket(socket.AF_UNIX) as debugger:
                debugger.connect(str(path))
                rig.wait_until(lambda: guest.monitor.state() == "paused", "the debugger's stop")
                with pytest.raises(rig.RpcError, match="a debugger uses"):
                    client.call("tracer.attach", functions=["ksys_readahead"])
                assert client.call("guest.ps") and client.call("guest.dmesg")
                assert client.call("tracer.list") == []
                assert guest.monitor.state() == "paused"
                hang_up(debugger)
            guest.monitor.call("cont")
            with traced(vmm, "ksys_readahead", count=True) as later:
                guest.workload("calls --count 7 --cpu 0")
            assert later.summary["hits"] == 7
            assert vmm.stop() == 0
        assert code_of(guest, "ksys_readahead") == original
        guest.assert_clean_log()


@pytest.mark.long
@rig.on_kernels("arm64-trixie")
def test_a_guest_whose_ftrace_stays_locked_is_restored_later(kernel, tmp_path):
    """The lock is given an owner from outside, and no task wants it meanwhile."""
    with guest_with_open_memory(kernel, tmp_path) as guest, guest.attach(socket=True) as vmm:
        symbols = dict(reversed(line.split()[::2]) for line in guest.out(
            "grep -w -e ftrace_lock -e init_task /proc/kallsyms").splitlines())
        lock, owner = (int(symbols[name], 16) for name in ("ftrace_lock", "init_task"))
        original = code_of(guest, "ksys_readahead")
        client = vmm.client()
        client.call("events.subscribe")
        tracer = client.call("tracer.attach", functions=["ksys_readahead"], count=True)
        guest.memory.write(lock, owner.to_bytes(8, "little"))
        client.call("tracer.detach", id=tracer["id"])
        assert "ftrace" in client.wait_for_event(type="notice", kind="hung")["message"]
        with pytest.raises(rig.RpcError, match="seems to be hung"):
            client.call("tracer.attach", functions=["ksys_write"])
        assert client.call("guest.ps") and code_of(guest, "ksys_readahead") != original
        guest.memory.write(lock, bytes(8))
        rig.wait_until(lambda: code_of(guest, "ksys_readahead") == original, "the original code")
        assert vmm.stop() == 0
        guest.assert_clean_log()

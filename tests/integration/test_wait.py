"""--wait outlasts a guest that is not there, and exotrace_guest_up says so meanwhile."""

import os
import signal
import time

import pytest

import rig
from rig import formats, schema
from rig.libvirt import LibvirtGuest
from rig.tracing import EXACT

COUNT = *EXACT, "--trace", "ksys_readahead", "--count"


def sample(path, name):
    return formats.metric(formats.metrics(path), name)


def wait_for_up(path, value):
    rig.wait_until(lambda: path.exists() and path.read_text().endswith(f"}} {value}\n# EOF\n"),
                   f"exotrace_guest_up to be {value}")
    assert sample(path, "exotrace_guest_up") == [value]


def wait_for_notices(vmm, kind, count):
    rig.wait_until(lambda: vmm.status is not None or
                   len(rig.of_type(vmm.events(), "notice", kind=kind)) >= count, f"a {kind} notice")
    assert vmm.status is None


def test_a_socket_comes_late_and_its_qemu_is_killed_and_comes_again(kernel, tmp_path):
    link, metrics = tmp_path / "q", tmp_path / "guest.prom"
    metrics.write_text('exotrace_guest_up{} 1\n# EOF\n')
    vmm = rig.Vmm("--qmp", "q", "--wait", *COUNT, "--interval", "200ms", "-o", metrics,
                  socket=True, cwd=tmp_path)
    vmm.err.expect("^vmm: waiting: no QEMU listens")
    absent_since, absent = time.monotonic(), 0
    wait_for_up(metrics, 0)

    with rig.PlainGuest(kernel, qemu=["-S"], wait=False) as guest:
        link.symlink_to(guest.qmp)
        vmm.err.expect("^vmm: waiting: .* still in its firmware")
        assert guest.monitor.state() == "prelaunch"
        absent += time.monotonic() - absent_since
        guest.monitor.call("cont")
        client = vmm.client()
        guest.workload("calls --count 7 --cpu 0")
        wait_for_up(metrics, 1)
        rig.wait_until(lambda: rig.of_type(vmm.events(), "count", count=7), "the first count")
        assert client.call("tracer.list")[0]["absent_ns"] >= absent * 1e9
    wait_for_notices(vmm, "lost", 1)
    absent_since = time.monotonic()
    wait_for_up(metrics, 0)
    assert client.call("status")["state"] == "absent"
    for method, params in ("vm.pause", {}), ("guest.ps", {}), ("tracer.attach", {"functions": "*"}):
        with pytest.raises(rig.RpcError) as refusal:
            client.call(method, params)
        assert refusal.value.kind == "busy"

    link.unlink()
    with rig.PlainGuest(kernel, qemu=["-no-shutdown"], cpus=1, wait=False) as guest:
        absent += time.monotonic() - absent_since
        link.symlink_to(guest.qmp)
        wait_for_notices(vmm, "reboot", 1)
        guest.workload("calls --count 30 --cpu 0")
        wait_for_up(metrics, 1)
        guest.assert_clean_log()
        # QEMU stays, as Proxmox has it, with a dead kernel in its memory.
        guest.send("poweroff -f")
        wait_for_notices(vmm, "poweroff", 1)
        rig.wait_until(lambda: client.call("status")["state"] == "booting", "a new attach")
        time.sleep(1)
        assert sample(metrics, "exotrace_guest_up") == [0]
        schema.check_traffic(client)
        assert vmm.stop() == 0

    events = vmm.events()
    schema.check_lines(events)
    [summary] = rig.of_type(events, "summary")
    assert rig.of_type(events, "count")[-1]["count"] == summary["hits"] == 37
    assert summary["absent_ns"] >= (absent + 1) * 1e9 and not summary["complete"]
    assert summary["damaged"] == 0
    assert len(rig.of_type(events, "kernel")) == 1 and events[-1]["reason"] == "signal"
    assert sample(metrics, "exotrace_absent_seconds_total") == [summary["absent_ns"] / 1e9]


def test_a_domain_is_started_late_and_stopped_and_started(kernel, tmp_path):
    metrics = tmp_path / "web1.prom"
    with LibvirtGuest(kernel, start=False) as guest:
        vmm = rig.Vmm("--domain", guest.name, "--connect", guest.daemon.uri, "--wait", *COUNT,
                      "-o", metrics)
        vmm.err.expect("^vmm: waiting: the domain 'web1' is not running")
        wait_for_up(metrics, 0)
        descriptors = []
        for life in 1, 2:
            guest.start()
            wait_for_up(metrics, 1)
            workers = guest.workload("calls --count 50")
            descriptors.append(len(os.listdir(f"/proc/{vmm.pid}/fd")))
            guest.assert_clean_log()
            guest.send("poweroff -f")
            wait_for_notices(vmm, "poweroff", life)
            wait_for_up(metrics, 0)
        rig.wait_until(lambda: f"}} {100 * len(workers)}\n" in metrics.read_text(),
                       "the metrics to be written without --interval")
        assert sample(metrics, "exotrace_calls_total") == [100 * len(workers)]
        assert formats.metric(formats.metrics(metrics), "exotrace_guest_up", domain="web1") == [0]
        assert vmm.stop(signal.SIGTERM) == 0
    assert len(rig.of_type(vmm.events(), "count")) == 1
    assert rig.of_type(vmm.events(), "summary")[0]["damaged"] == 0
    assert descriptors[0] == descriptors[1]


@rig.on_kernels("arm64-trixie", long=["riscv64-trixie", "x86_64-trixie"])
def test_the_last_calls_before_a_power_off_are_counted(kernel):
    with rig.RestoredGuest(kernel, cpus=1) as guest, guest.attach(*COUNT) as vmm:
        guest.send("workload calls --count 9; poweroff -f")
        assert vmm.wait() == 0
        [summary] = rig.of_type(vmm.events(), "summary")
    assert (summary["hits"], summary["complete"]) == (9, True)


def test_a_wait_ends_at_a_signal_or_the_timeout_and_spares_the_trace_files(tmp_path):
    trace = tmp_path / "old.jsonl"
    trace.write_text("old\n")
    arguments = "--qmp", "none", "--wait", *COUNT, "-o", trace
    done = rig.run(*arguments, "--timeout", "300ms", cwd=tmp_path)
    assert done.status == 4 and "the guest is not up after 0.3 s" in done.stderr
    vmm = rig.Vmm(*arguments, output=False, cwd=tmp_path)
    vmm.err.expect("^vmm: waiting")
    assert vmm.stop() == 0 and trace.read_text() == "old\n"


def test_what_waiting_cannot_mend_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    done = rig.run("--qmp", tmp_path / "file", "--wait", *COUNT)
    assert done.status == 1 and "is not a socket" in done.stderr
    for arguments in ["--kernel", "vmlinuz"], ["--qmp", "none", "--ps"]:
        done = rig.run(*arguments, "--wait", cwd=tmp_path)
        assert done.status == 2 and "--wait" in done.stderr


@pytest.mark.parametrize("blow", [signal.SIGTERM, signal.SIGKILL], ids=lambda blow: blow.name)
def test_the_guest_is_not_up_once_vmm_has_gone(shared_guest, tmp_path, blow):
    metrics = tmp_path / "guest.prom"
    with shared_guest.attach("--wait", *COUNT, "-o", metrics) as vmm:
        wait_for_up(metrics, 1)
        assert sample(metrics, "exotrace_complete") == [1], "a guest that was there is no gap"
        failed = rig.run("--qmp", tmp_path / "none", *COUNT, "-o", metrics)
        assert failed.status == 1 and sample(metrics, "exotrace_guest_up") == [1]
        vmm.stop(blow)
    assert sample(metrics, "exotrace_guest_up") == [0]


def test_a_wrong_pattern_is_an_error_all_the_same(shared_guest):
    done = rig.run("--qmp", shared_guest.qmp, "--wait", "--trace", "vfs_raed")
    assert done.status == 1 and "vfs_read" in done.stderr

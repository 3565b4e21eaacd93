"""What a BPF tool is refused, what it is told of its losses, and how it lives beside tracers."""

import json
import os
import re
import signal
import time

import pytest
from guest_images.emulator import OWN_ARCH

import rig
from rig import bpf_tool
from rig.bpf_tool import Bpftrace
from rig.tracing import EXACT, code_of, traced

PROBE = "ksys_readahead"
one_kernel = rig.on_kernels("arm64-trixie", long=rig.ONE_PER_CPU)


@pytest.fixture
def guest(shared_guest):
    before = code_of(shared_guest, PROBE, "do_sys_openat2")
    yield shared_guest
    assert code_of(shared_guest, PROBE, "do_sys_openat2") == before
    shared_guest.assert_clean_log()


@rig.on_kernels("arm64-trixie", "riscv64-trixie-backports", long=rig.ALL)
@pytest.mark.parametrize("suite", ["trixie", pytest.param("bookworm", marks=pytest.mark.long)])
def test_each_kind_of_probe_counts_beside_tracers(guest, suite):
    """The tracers come and go on the same sites, with returns and strings of their own."""
    script = f"""
        kprobe:{PROBE} {{ @kprobe[(int32)arg0, arg2 - tid] = sum(arg1) }}
        kretprobe:{PROBE} {{ @kretprobe[(int32)retval] = count(); @callers[kstack(2)] = count() }}
        kfunc:{PROBE} {{ @fentry[args->fd, cpu] = count() }}
        kretfunc:{PROBE} {{ @fexit[args->fd, retval] = sum(args->offset) }}
        tracepoint:syscalls:sys_enter_readahead {{ @enter[(int32)args->fd] = count() }}
        tracepoint:syscalls:sys_exit_readahead {{ @exit[args->ret] = count() }}
        tracepoint:syscalls:sys_exit_clone /comm == "forker"/ {{
            @clone[args->ret ? "parent" : "child"] = count()
        }}
        tracepoint:task:task_rename /args->newcomm == "marked"/ {{ @event = count() }}
        kprobe:do_sys_openat2 /comm == "marked"/ {{ @opened[str(uptr(arg1))] = count() }}
        profile:hz:200 /comm == "workload"/ {{ @sampled = 1 }}"""
    with guest.attach(*EXACT, socket=True) as vmm:
        with Bpftrace(vmm, script, suite=suite) as tool:
            guest.workload("calls --count 10 --cpu 1")
            with (traced(vmm, PROBE, "sys:readahead", ret=True) as returns,
                  traced(vmm, "do_sys_openat2", show=["filename"],
                         when='comm == "marked"') as opens):
                guest.workload("calls --count 10 --cpu 1")
                guest.workload("open /init --comm marked")
            guest.workload("calls --count 10 --cpu 1")
            guest.out("sh -c 'printf forker >/proc/$$/comm; (:); (:); :'; workload hog --ms 100")
            assert vmm.client().call("tracer.list") == []
            maps = tool.maps()
        assert vmm.stop() == 0
    # A new task of arm64 leaves the kernel without passing the tracepoint.
    clones = {"parent": 2} if guest.kernel.arch == "arm64" else {"parent": 2, "child": 2}
    assert list(maps.pop("@callers").values()) == [30]
    assert maps == {"@kprobe": {"-1001,0": 135}, "@kretprobe": {"-9": 30}, "@sampled": 1,
                    "@fentry": {"-1001,1": 30}, "@fexit": {"-1001,-9": 135}, "@event": 1,
                    "@enter": {"-1001": 30}, "@exit": {"-9": 30}, "@clone": clones,
                    "@opened": {"/init": 1}}
    assert len(returns.of("return", err="EBADF")) == 20
    assert [entry["show"]["filename"] for entry in opens.of("entry")] == ["/init"]


@pytest.mark.long
@rig.on_kernels("arm64-trixie")
@pytest.mark.parametrize("suite", ["trixie", "bookworm"])
def test_bpftrace_prints_its_maps_after_a_ctrl_c_that_finds_it_busy(guest, suite):
    # The older bpftrace takes no string of over 64 bytes, which rules out tmp_path.
    pipe = guest.folder / f"pipe-{suite}"
    os.mkfifo(pipe)
    script = f'kprobe:{PROBE} {{ @ = count(); cat("{pipe}") }} END {{ @end = 1 }}'
    with Bpftrace(guest, script, suite=suite) as tool:
        guest.workload("calls --count 1 --cpu 0")
        # It is now in cat(), which ends when we close the pipe.
        with open(pipe, "w"):
            os.killpg(tool.pid, signal.SIGINT)
        assert tool.wait() == 0
    assert bpf_tool.maps_in(tool.stdout) == {"@": 1, "@end": 1}


@one_kernel
def test_what_is_out_of_scope_is_refused_by_name(guest):
    refusals = {
        "uprobe:/bin/sh:0x1000 { @ = 1 }": "uprobe",
        f"kprobe:{PROBE} {{ @[ustack] = count() }}": "user stacks are not supported",
        "iter:task { @ = 1 }": "iter",
        "software:page-faults:1 { @ = 1 }": "software counters are not supported",
        "hardware:cache-misses:1000 { @ = 1 }": "hardware counters are not supported",
        f"kprobe:{PROBE} {{ override(0) }}": "--allow-writes",
        f"kprobe:{PROBE} {{ signal(9) }}": "signal",
        "profile:hz:5000 { @ = 1 }": "at most 1000 times a second",
        f"kprobe:{PROBE} {{ $i = 0; while ($i != 1) {{ $i = (int64)(pid - tid); @ = $i }} }}":
            "too long",
    }
    if guest.kernel.arch != OWN_ARCH:
        refusals["tracepoint:raw_syscalls:sys_enter { @[args->id] = 1 }"] = "numbers its system"
    with guest.attach(*EXACT, socket=True) as vmm:
        busy = guest.start_workload("calls --endless --cpu 0")
        for script, reason in refusals.items():
            tool = bpf_tool.run(vmm, "bpftrace", "--unsafe", "-e", script)
            assert tool.status and reason in tool.stderr and "@" not in tool.stdout, tool.report()
        assert list(busy.stop()[0]["outcomes"]) == ["EBADF"]
        assert vmm.client().call("callsites.list") == []
        assert vmm.stop() == 0


@one_kernel
def test_a_program_overrides_a_result_where_that_is_allowed(guest):
    with bpf_tool.Tool(guest, "bpftrace", "--unsafe", "-e", bpf_tool.READY +
                       f"kprobe:{PROBE} /arg1 < 3/ {{ override(-12) }}", ready="ready",
                       flags=["--allow-writes"]) as tool:
        [worker] = guest.workload("calls --count 10 --cpu 0")
        tool.finish()
    assert worker["outcomes"] == {"ENOMEM": 3, "EBADF": 7}


@one_kernel
def test_muting_is_told_at_once_and_at_the_end(guest):
    with Bpftrace(guest, f"kprobe:{PROBE} {{ @ = count() }}", flags=()) as tool:
        busy = guest.start_workload("calls --endless --cpu 0")
        tool.err.expect(f"^vmm: {PROBE} is muted, so the tool is missing hits")
        [worker] = busy.stop()
        assert 0 < bpf_tool.maps_in(tool.finish())["@"] < worker["calls"]
    assert re.search(r"results are incomplete: probes were off for [\d.e-]+ s\n$", tool.stderr)


@one_kernel
def test_hits_that_are_missed_while_vmm_is_stopped_are_counted(guest):
    with Bpftrace(guest, f"kprobe:{PROBE} {{ @ = count() }}") as tool:
        guest.workload("calls --count 5 --cpu 0")
        tool.send_signal(signal.SIGSTOP)
        guest.workload("calls --count 40 --cpu 0")
        tool.send_signal(signal.SIGCONT)
        tool.err.expect("^vmm: the tool has missed 40 hits")
        assert bpf_tool.maps_in(tool.finish()) == {"@": 5}
    assert "results are incomplete: 40 hits were missed" in tool.stderr


@one_kernel
def test_users_are_named_and_times_are_the_guests_across_a_pause(guest):
    script = f"""kprobe:{PROBE} {{ @elapsed[username] = elapsed / 1000000 }}"""
    guest.out("mkdir -p /etc; echo other:x:1234:1234::/:/bin/sh >/etc/passwd")
    with Bpftrace(guest, script) as tool:
        [first] = guest.workload("calls --count 1 --cpu 0")
        guest.monitor.call("stop")
        time.sleep(2)
        guest.monitor.call("cont")
        second = json.loads(guest.out("su other -c 'workload calls --count 1 --cpu 0'"))
        tool.err.expect("the guest's clock has stood still for about [2-9] s")
        times = tool.maps()["@elapsed"]
    assert sorted(times) == ["1234", "root"]
    assert (second["start_ns"] - first["end_ns"]) / 1e6 - 20 < times["1234"] - times["root"] < (
        second["end_ns"] - first["start_ns"]) / 1e6 + 20


@pytest.mark.long
def test_a_tool_that_needs_the_page_size_is_refused_where_that_differs():
    with rig.PlainGuest(rig.Kernel("arm64-trixie+16k")) as guest:
        refusals = [bpf_tool.run(guest, "memleak", "1", "1"),
                    bpf_tool.run(guest, "drsnoop", "-e", "-d", "1")]
        counting = bpf_tool.run(guest, "runqlat", "1", "1")
    for refused in refusals:
        assert refused.status == 1 and "but the guest's have 16384" in refused.stderr
    assert counting.status == 0 and "distribution" in counting.stdout

"""QEMU with KVM, as on a real host. A boot there is slow, so each test checks much."""

import re
import time

import pytest

import rig
from rig.kvm import KvmPlainGuest, assert_every_call, host_events, tracing, with_qemu
from rig.tracing import EXACT, addresses_of, code_of

# On riscv64 under this QEMU, Linux 6.12 kills each program that reads the time.
EACH_HOST = ["arm64-trixie", "x86_64-trixie", "riscv64-trixie-backports"]

PATHS = [("ring", 2000), ("hypercall", 50)]
# An emulated host's TSC is reliable, which lets a guest choose it as real ones do.
APPEND = "tsc=reliable"
PROBE = "ksys_readahead"
WATCHED = (PROBE, "do_init_module", "machine_restart", "update_process_times")
CLOCK_SOURCE = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
STOP_SECONDS = 6
SHORT_SECONDS = 4
MS = 10**6
# The gdbstub's packets that choose a vCPU, and QEMU's flags that log them.
FIRST_VCPU, SECOND_VCPU = "Received: Hg1", "Received: Hg2"
STUB_LOG = ["-trace", "gdbstub_io_command", "-D", "/stub.log"]


def check_calls_and_returns(guest, via, count):
    with tracing(guest, PROBE, "--via", via, "--ret") as events:
        workers = guest.workload(f"calls --count {count}")
    assert_every_call(events, workers, count)
    for worker in workers:
        returns = rig.of_type(events, "return", tid=worker["tid"])
        assert [event["ret"] for event in returns] == [-9] * count


def read_across_a_stop(guest, clock):
    """A read of the console begins before the stop, and ends as soon as the guest runs again.

    Returns its return event, which has been checked against the guest's clock.
    """
    def has_begun():
        guest.host("sync")
        return rig.of_type(guest.vmm.events(), "entry", fn="tty_read", tid=pid)

    assert guest.out(f"echo {clock} >{CLOCK_SOURCE}; cat {CLOCK_SOURCE}") == clock
    with tracing(guest, f"tty_read,{PROBE}", "--ret") as events:
        (before,) = guest.workload("calls --count 1 --cpu 0")
        start = guest.send("sh -c 'echo reader $$; exec dd count=1'; echo done-$((6 * 7))")
        pid = int(guest.expect(r"reader (\d+)\s", start)[1])
        rig.wait_until(has_begun, "the read")
        guest.monitor.call("stop")
        guest.send("typed")
        time.sleep(STOP_SECONDS)
        guest.monitor.call("cont")
        guest.expect("done-42", start)
        (after,) = guest.workload("calls --count 1 --cpu 0")
    for worker in (before, after):
        (call,) = rig.of_type(events, "entry", tid=worker["tid"])
        assert worker["start_ns"] - MS <= call["ts"] <= worker["end_ns"] + MS
    (entry,), (left,) = (rig.of_type(events, kind, tid=pid) for kind in ("entry", "return"))
    assert before["end_ns"] < entry["ts"] < left["ts"] < after["start_ns"]
    assert left["duration"] == pytest.approx(left["ts"] - entry["ts"], abs=5 * MS)
    return left


def check_durations_across_stops(guest):
    """QEMU sets kvmclock back when it resumes an x86-64 guest, and lets the TSC run on."""
    short = f"duration < {SHORT_SECONDS}s"
    with tracing(guest, "n_tty_read", "--if", short) as tested_in_guest, \
            tracing(guest, "vfs_read", "--if", f"count == 512 && {short}",
                    "--show", "file->f_flags") as tested_in_hypercall:
        left = read_across_a_stop(guest, "kvm-clock")
    # On a crowded machine, the call can be long even without the stop.
    if left["duration"] < (SHORT_SECONDS - 1) * 1000 * MS:
        for events in (tested_in_guest, tested_in_hypercall):
            assert len(rig.of_type(events, "return", tid=left["tid"])) == 1
    assert read_across_a_stop(guest, "tsc")["duration"] > STOP_SECONDS * 1000 * MS


def address_in_qemu(guest, name):
    (address,) = addresses_of(guest, (name,))
    return guest.monitor.human(f"gpa2hva {guest.monitor.physical(address):#x}").split()[-1]


def watched_code(guest):
    """QEMU cannot translate the addresses of a riscv64 guest under KVM."""
    if guest.kernel.arch != "riscv64":
        return code_of(guest, *WATCHED, size=256)
    text, *addresses = addresses_of(guest, ("_stext", *WATCHED))
    base = int(guest.out("grep 'Kernel code' /proc/iomem").split("-")[0], 16)
    return [guest.monitor.read(base + address - text - 8, 264, physical=True)
            for address in addresses]


def check_patched_pages_leave_stage_2(guest):
    """KVM cleans the caches for a page when it maps it again. No emulator shows the effect."""
    page = address_in_qemu(guest, PROBE)
    with host_events(guest, "drops", "kvm_unmap_hva_range", f"start <= {page} && end > {page}",
                     in_any_process=True) as drops, tracing(guest, PROBE):
        pass
    # Before and after both the patch and its removal.
    assert drops[0] >= 4


@rig.on_kernels("arm64-trixie", "x86_64-trixie", long=EACH_HOST)
@pytest.mark.parametrize("host_cpus", [1, pytest.param(2, marks=pytest.mark.long)])
@pytest.mark.usually_on("x86_64")
def test_attaching_to_a_guest_with_default_ram(kernel, host_cpus):
    """On a busy machine, an emulated host's CPUs spend half of their time awaiting each other."""
    with KvmPlainGuest(kernel, append=APPEND, host_options=["--cpus", host_cpus]) as guest:
        assert guest.monitor.call("query-kvm")["enabled"]
        before = watched_code(guest)
        with guest.attached(*EXACT):
            with tracing(guest, PROBE):
                assert watched_code(guest)[0] != before[0]
            for via, count in PATHS:
                check_calls_and_returns(guest, via, count)
            if kernel.arch == "x86_64":
                check_durations_across_stops(guest)
            if kernel.arch == "arm64":
                check_patched_pages_leave_stage_2(guest)
        assert guest.monitor.state() == "running"
        assert watched_code(guest) == before
        guest.assert_clean_log()


@rig.on_kernels("x86_64-trixie", long=EACH_HOST)
def test_launching(kernel):
    """An x86-64 boot takes hundreds of slices, in each of which a host's CPUs await each other.

    Its second vCPU can miss its INIT if it is asked for its registers before it has started.
    """
    host, log = (["--cpus", "1"], STUB_LOG) if kernel.arch == "x86_64" else ([], [])
    with rig.KvmGuest(kernel, "--trace", "do_one_initcall", "--count", backend="qemu",
                      append=APPEND, socket=True, host_options=host, qemu=log) as guest:
        guest.wait_for_shell()
        if log:
            asked = guest.host("grep Hg /stub.log | sort -u")
            assert FIRST_VCPU in asked and SECOND_VCPU not in asked
        assert "kvm-vcpu" in guest.host("ls -l /proc/[0-9]*/fd/ 2>&1 | grep kvm-vcpu")
        assert guest.vmmctl("status")[0]["backend"] == "qemu"
        assert rig.of_type(guest.vmmctl("tracers", 1), "count")[0]["count"] > 100
        for via, count in PATHS:
            check_calls_and_returns(guest, via, count)
        assert not rig.of_type(guest.finish(), "notice", kind="late")


@pytest.mark.long
def test_only_the_first_vcpu_of_an_x86_guest_in_its_firmware_is_asked():
    script = ("qemu-system-x86_64 -nodefaults -display none -accel kvm -cpu host -smp 2 "
              f"{' '.join(STUB_LOG)} -trace handle_qmp_command "
              "-qmp unix:/qmp,server=on,wait=off & "
              "until grep -q ' 00010000 .* /qmp$' /proc/net/unix; do sleep 0.1; done; "
              "vmm --qmp /qmp --ps; vmm --qmp /qmp --trace vfs_read; "
              "grep -e Hg -e 'info registers' /stub.log")
    program, *words = rig.kvm_host("x86_64")
    done = rig.run(*words, *with_qemu("x86_64"), "sh", "-c", script, program=program)
    assert done.stderr.count("still in its firmware") == 2
    assert FIRST_VCPU in done.stdout and SECOND_VCPU not in done.stdout
    assert set(re.findall(r'"cpu-index": (\d)', done.stdout)) == {"0"}


@rig.on_kernels(long=["x86_64-trixie"])
def test_an_attached_guest_starts_all_its_vcpus_after_a_reset(kernel):
    with KvmPlainGuest(kernel, append=APPEND) as guest, guest.attached(*EXACT) as vmm:
        start = guest.send("reboot -f")
        guest.wait_for_shell(start)
        rig.wait_until(lambda: guest.host("sync") or rig.of_type(
            vmm.events(), "notice", kind="reboot"), "the new kernel")
        check_calls_and_returns(guest, *PATHS[0])
        guest.assert_clean_log()


@rig.on_kernels(long=["x86_64-bookworm", "x86_64-trixie", "x86_64-trixie-backports"])
def test_a_vcpu_is_asked_only_while_it_is_online(kernel):
    """The vCPUs have APIC ids other than their numbers."""
    def asked_by_a_look_and_a_trace(last):
        guest.host("truncate -s 0 /stub.log")
        stacks = rig.parse_jsonl(guest.host(f"vmm --qmp {guest.qmp} --stacks --json"))
        assert [stack["vcpu"] for stack in stacks if stack.get("offline")] == [
            vcpu for vcpu in (1, 2) if vcpu != last]
        with guest.attached(*EXACT), tracing(guest, PROBE, "--ret") as events:
            guest.workload(f"calls --count 10 --cpu {last}")
        assert [call["cpu"] for call in rig.of_type(events, "return")] == [last] * 10
        log = guest.host("tr -d '\\0' </stub.log | grep -e Hg -e 'info registers' | sort -u")
        assert set(re.findall(r'"cpu-index": (\d)', log)) == {"0"}
        return set(re.findall(r"Received: Hg(\d)", log))

    flags = [*STUB_LOG, "-trace", "handle_qmp_command", "-smp", "1,sockets=3,cores=3,maxcpus=9",
             *(word for socket in (1, 2) for word in (
                 "-device", f"host-x86_64-cpu,socket-id={socket},core-id=0,thread-id=0"))]
    online = "echo {} >/sys/devices/system/cpu/cpu{}/online".format
    with KvmPlainGuest(kernel, append=f"{APPEND} maxcpus=1", qemu=flags) as guest:
        # The gdbstub counts from 1, and the other vCPUs are in the slots 3 and 6.
        guest.out(online(1, 2))
        assert asked_by_a_look_and_a_trace(2) == {"1", "7"}
        guest.out(f"{online(0, 2)}; {online(1, 1)}")
        assert asked_by_a_look_and_a_trace(1) == {"1", "4"}
        guest.assert_clean_log()


@rig.on_kernels(long=["x86_64-trixie"])
def test_a_vcpu_comes_and_goes_while_tracers_do(kernel):
    cycle = ("until [ -e /enough ]; do for state in 0 1; do "
             "echo $state >/sys/devices/system/cpu/cpu1/online || exit; done; done")
    with KvmPlainGuest(kernel, append=APPEND) as guest:
        guest.out(f"sh -c '{cycle}' & true")
        with guest.attached(*EXACT):
            for _ in range(10):
                with tracing(guest, PROBE, "--ret"):
                    guest.vmmctl("stacks")
            guest.out("touch /enough; wait $!")
            check_calls_and_returns(guest, *PATHS[0])
        guest.assert_clean_log()


@pytest.mark.long
@pytest.mark.parametrize("host", [("--kernel", "arm64-bookworm", "--cpu", "neoverse-v1"),
                                  ("--kernel", "arm64-trixie-backports", "--cpu", "cortex-a55")],
                         ids=["old-kernel-coherent-caches", "new-kernel"])
def test_other_arm64_hosts_trace_default_ram(kernel, host):
    with KvmPlainGuest(kernel, append=APPEND, host_options=host) as guest:
        with guest.attached(*EXACT):
            check_calls_and_returns(guest, *PATHS[0])
        guest.assert_clean_log()


@pytest.mark.long
def test_an_old_arm64_host_that_cannot_clean_its_caches_names_the_remedy():
    script = ("qemu-system-aarch64 -nodefaults -display none -M virt,gic-version=host -accel kvm "
              "-cpu host -S -qmp unix:/qmp,server=on,wait=off -daemonize && "
              "vmm --qmp /qmp --trace vfs_read")
    program, *words = rig.kvm_host("arm64", "--kernel", "arm64-bookworm")
    refused = rig.run(*words, *with_qemu("arm64"), "sh", "-c", script, program=program)
    assert refused.status == 1 and "6.7" in refused.stderr and "memfd" in refused.stderr

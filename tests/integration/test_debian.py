"""A real Debian system, booted as it is: systemd's BPF programs, ext4 as a module, bpftrace."""

import pytest

import rig
from rig.tracing import EXACT, traced

PROBE = "ksys_readahead"
BPFTRACE = (f'BEGIN {{ print("ready") }} fentry:{PROBE} {{ @entries = count() }} '
            f'fexit:{PROBE} /retval == -9/ {{ @exits = count() }}')
ENABLED = "cat /sys/kernel/tracing/enabled_functions"


@pytest.fixture(scope="module")
def guest():
    with rig.debian_guest(restored=True) as guest:
        yield guest
        guest.assert_clean_log()


def test_real_work_is_traced(guest):
    with guest.attach("--trace", "bprm_execve", "--show", "bprm->filename",
                      "--trace", "ext4:ext4_sync_file", "--show", "path(file)", "--ret",
                      "--trace", "ext4:*", "--count") as vmm:
        guest.out("tar -C / -cf /root/etc.tar etc && gzip /root/etc.tar && "
                  "sync /root/etc.tar.gz && systemctl is-active test-console")
        assert vmm.stop() == 0
        events = vmm.events()
    programs = [entry["show"]["bprm->filename"] for entry in rig.of_type(events, "entry", tracer=1)]
    wanted = [f"/usr/bin/{name}" for name in ("tar", "gzip", "sync", "systemctl")]
    assert [program for program in programs if program in wanted] == wanted
    assert [(event["show"]["path(file)"], event["ret"]) for event in rig.of_type(
        events, "return", comm="sync")] == [("/root/etc.tar.gz", 0)]
    assert len(rig.of_type(events, "count", tracer=3)) > 100
    assert all(summary["complete"] for summary in rig.of_type(events, "summary"))


def test_systemds_own_site_is_shared(guest):
    before = guest.out(ENABLED)
    assert "bpf_lsm_file_open" in before
    with guest.attach(*EXACT, socket=True) as vmm:
        with traced(vmm, "bpf_lsm_file_open", ret=True, when='comm == "opener"') as tracer:
            assert [site["shared"] for site in tracer.client.call("callsites.list")] == [True]
            opened = guest.workload("open /etc/passwd /etc/group --comm opener")
        assert vmm.stop() == 0
    assert [file["outcome"] for file in opened] == ["ok", "ok"]
    assert [event["ret"] for event in tracer.of("return")] == [0, 0]
    assert guest.out(ENABLED) == before


def start_bpftrace(guest):
    """It prints nothing until all its probes are attached."""
    guest.out(f"rm -f /tmp/bpftrace; bpftrace -B none -e '{BPFTRACE}' >/tmp/bpftrace 2>&1 &\n"
              "until grep -qs ready /tmp/bpftrace || ! kill -0 $!; do sleep 0.2; done")


def test_bpftrace_and_we_count_exactly_in_either_order(guest):
    with guest.attach(*EXACT, socket=True) as vmm:
        with traced(vmm, PROBE, ret=True) as first:
            start_bpftrace(guest)
            guest.workload("calls --count 1")
        guest.workload("calls --count 10")
        with traced(vmm, PROBE, ret=True) as second:
            guest.workload("calls --count 100")
            report = guest.out("kill $!; wait $!; cat /tmp/bpftrace")
            guest.workload("calls --count 1000")
        assert vmm.stop() == 0
    assert "@entries: 222" in report and "@exits: 222" in report
    assert [len(tracer.of("return", err="EBADF")) for tracer in (first, second)] == [2, 2200]

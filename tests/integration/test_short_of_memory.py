"""A guest that is short of memory is traced in what it can spare, or left alone."""

import pytest

import rig

pytestmark = rig.on_kernels("x86_64-trixie", long=rig.ALL)

PROBE = "ksys_readahead"


def available(guest):
    """In KiB. Linux 6.1 runs out of memory with a MemAvailable of 6 MiB: tracefs pins that."""
    return int(guest.out("awk '/MemAvailable/ { n += $2 } /SReclaimable|CmaFree/ { n -= $2 } "
                         "END { print n }' /proc/meminfo"))


def leave_available(guest, kib):
    """What a file in tmpfs holds cannot be reclaimed, so the OOM killer would take the shell."""
    guest.out("mkdir -p /fill; grep -q /fill /proc/mounts || mount -t tmpfs -o size=1G none /fill")
    while (excess := available(guest) - kib) > 128:
        guest.out(f"dd if=/dev/zero bs=4k count={excess * 3 // 16} status=none >>/fill/file")


def vmalloc_pages(guest):
    return guest.out("grep -vE 'copy_process|dup_task|clone' /proc/vmallocinfo | "
                     "grep -o 'pages=[0-9]*' | sort")


def assert_unharmed(guest):
    assert guest.out("grep oom_kill /proc/vmstat") == "oom_kill 0"
    assert not guest.sh("dmesg | grep -E 'oom-killer|alloc.* (failure|error)'").output
    guest.assert_clean_log()


def assert_refused(guest, *flags):
    before = vmalloc_pages(guest)
    done = rig.run("--qmp", guest.qmp, *flags, "--duration", "1s")
    assert done.status == 1 and "KiB of memory available" in done.stderr, done.stderr
    assert vmalloc_pages(guest) == before
    assert_unharmed(guest)


def assert_traced_in_small_rings(guest):
    before = available(guest)
    with guest.attach("--trace", PROBE, "--ret") as vmm:
        workers = guest.workload("calls --count 50")
        assert vmm.stop() == 0
        events = vmm.events()
    assert len(rig.of_type(events, "return")) == 50 * len(workers)
    assert [notice["kind"] for notice in rig.of_type(events, "notice")] == ["memory"]
    assert available(guest) > before / 2
    assert_unharmed(guest)


def test_five_mib_are_enough_for_a_function_and_too_little_for_all(kernel):
    with rig.RestoredGuest(kernel, memory="256M") as guest:
        leave_available(guest, 5 << 10)
        assert_refused(guest, "--trace", PROBE, "--ring-size", "4M")
        assert_traced_in_small_rings(guest)
        assert_refused(guest, "--trace", "*", "--count")
        assert_traced_in_small_rings(guest)


@pytest.mark.long
def test_many_cpus_share_what_there_is(kernel):
    with rig.PlainGuest(kernel, memory="256M", cpus=16 if kernel.arch == "x86_64" else 8) as guest:
        leave_available(guest, 24 << 10)
        assert_traced_in_small_rings(guest)


@pytest.mark.long
def test_a_guest_with_next_to_nothing_keeps_it(kernel):
    with rig.PlainGuest(kernel, memory="256M") as guest:
        leave_available(guest, 1 << 10)
        assert_refused(guest, "--trace", PROBE)

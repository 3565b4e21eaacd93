"""A guest that is short of memory is traced in what it can spare, or left alone."""

import re

import pytest

import rig

on_every_kernel = rig.on_kernels("x86_64-trixie", long=rig.ALL)

PROBE = "ksys_readahead"


def available(guest):
    """In KiB. Linux 6.1 runs out of memory with a MemAvailable of 6 MiB: tracefs pins that."""
    return int(guest.out("awk '/MemAvailable/ { n += $2 } /SReclaimable|CmaFree/ { n -= $2 } "
                         "END { print n }' /proc/meminfo"))


def leave_available(guest, kib):
    """What a file in tmpfs holds cannot be reclaimed, so the OOM killer would take the shell."""
    # Each CPU's list of free pages holds some MiB that are not counted, and gives them back
    # within seconds. This keeps the lists at their shortest.
    guest.out("echo 1000000 >/proc/sys/vm/percpu_pagelist_high_fraction")
    guest.out("mkdir -p /fill; grep -q /fill /proc/mounts || mount -t tmpfs -o size=1G none /fill")
    while (excess := available(guest) - kib) > 128:
        guest.out(f"dd if=/dev/zero bs=4k count={excess * 3 // 16} status=none >>/fill/file")


def meminfo(guest, name):
    return int(guest.out(f"grep {name}: /proc/meminfo").split()[1])


def pin_slab(guest):
    """A link in tmpfs pins its dentry and its long name, which both count as reclaimable."""
    guest.out("mkdir -p /links; mount -t tmpfs -o nr_inodes=0 none /links; mkdir /links/all")
    guest.out("touch $(printf '/links/all/%0250d ' $(seq 200))")
    for copy in range(9):
        guest.out(f"cp -al /links/all /links/{copy} && mv /links/{copy} /links/all")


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
    return int(re.search(r"has (\d+) KiB", done.stderr)[1])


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


@on_every_kernel
def test_five_mib_are_enough_for_a_function_and_too_little_for_all(kernel):
    with rig.RestoredGuest(kernel, memory="256M") as guest:
        leave_available(guest, 5 << 10)
        assert_refused(guest, "--trace", PROBE, "--ring-size", "4M")
        assert_traced_in_small_rings(guest)
        assert_refused(guest, "--trace", "*", "--count")
        assert_traced_in_small_rings(guest)


@rig.on_kernels(long=[name for name in rig.ALL if not name.startswith("riscv64")])
def test_pinned_slab_is_not_taken_for_room(kernel):
    """An emulated riscv64 takes minutes to make the links."""
    with rig.PlainGuest(kernel, memory="256M") as guest:
        pin_slab(guest)
        leave_available(guest, 5 << 10)
        assert meminfo(guest, "MemAvailable") > 56 << 10
        told = assert_refused(guest, "--trace", PROBE, "--ring-size", "8M")
        assert 2 << 10 < told < meminfo(guest, "MemFree")
        with guest.attach("--trace", PROBE) as vmm:
            workers = guest.workload("calls --count 50")
            assert vmm.stop() == 0
            assert len(rig.of_type(vmm.events(), "entry")) == 50 * len(workers)
        assert available(guest) > 1 << 10
        assert_unharmed(guest)


@pytest.mark.long
@on_every_kernel
def test_many_cpus_share_what_there_is(kernel):
    with rig.PlainGuest(kernel, memory="256M", cpus=16 if kernel.arch == "x86_64" else 8) as guest:
        leave_available(guest, 24 << 10)
        assert_traced_in_small_rings(guest)


@pytest.mark.long
@on_every_kernel
def test_a_guest_with_next_to_nothing_keeps_it(kernel):
    with rig.PlainGuest(kernel, memory="256M") as guest:
        leave_available(guest, 1 << 10)
        assert_refused(guest, "--trace", PROBE)

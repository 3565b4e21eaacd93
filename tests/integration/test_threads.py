"""Socket clients, handlers and module loads all at once, with vmm under a sanitizer."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rig
from rig.tracing import EXACT, traced

LOADS = 3
# Each ends vmm with a status of its own at the first finding.
SANITIZERS = {"TSAN_OPTIONS": "halt_on_error=1", "UBSAN_OPTIONS": "print_stacktrace=1"}


def ask_about_the_guest(vmm, done):
    with vmm.client() as client:
        while True:
            assert "loop" in [module["name"] for module in client.call("guest.lsmod")]
            assert rig.of_type(client.call("guest.stacks"), "stack", pid=1)
            assert rig.of_type(client.call("guest.ps"), "task", pid=1)
            assert client.call("guest.dmesg") and client.call("tracer.list")
            assert client.call("guest.read", expr="init_task.pid")["value"] == 0
            if done.wait(0.2):
                return


def attach_and_detach(vmm, done):
    while True:
        with traced(vmm, "ksys_readahead", "loop:lo_*", by=["stack"]) as tracer:
            assert tracer.client.call("functions.list", pattern="tp:sched_switch")
            tracer.client.call("tracer.read", id=tracer.id)
        if done.wait(0.2):
            return


@contextlib.contextmanager
def attached(kernel, *flags, **options):
    with rig.RestoredGuest(kernel) as guest, guest.attach(*flags, **options) as vmm:
        yield guest, vmm, vmm.finish
        guest.assert_clean_log()


@contextlib.contextmanager
def launched(kernel, *flags, **options):
    with rig.LaunchedGuest(kernel, "--backend", "qemu", *flags, **options) as guest:
        yield guest, guest.vmm, guest.finish


@pytest.mark.parametrize("build, start", [("threads", launched), ("sanitized", attached)],
                         ids=["threads", "sanitized"])
def test_clients_handlers_and_module_loads_mix(kernel, build, start):
    """ThreadSanitizer makes vmm slower than an attached guest waits for. A launched one waits."""
    # With --allow-writes, a handler runs on the thread that serves the hypercall.
    with start(kernel, *EXACT, "--allow-writes",
               "--trace", "ksys_readahead", "--handler", rig.BUILD / "rig/handlers/lookups.so",
               "--trace", "device_add_disk", "--if", 'disk->disk_name ~ "ram*"', "--stack", "--ret",
               "--show", "disk->disk_name", "--trace", "brd:*", "--count", socket=True,
               program=[rig.BUILD / build / "vmm"], env=SANITIZERS) as (guest, vmm, finish):
        guest.out("modprobe loop")
        done = threading.Event()
        with ThreadPoolExecutor() as pool:
            clients = [pool.submit(job, vmm, done)
                       for job in (ask_about_the_guest, attach_and_detach)]
            try:
                load = guest.start_workload("calls --endless")
                guest.out(f"for i in $(seq {LOADS}); do modprobe brd rd_nr=1 && rmmod brd; done")
                calls = sum(task["calls"] for task in load.stop())
            finally:
                done.set()
        events = finish()
    assert "Sanitizer" not in vmm.stderr, vmm.stderr
    for client in clients:
        client.result()
    assert len(rig.of_type(events, "custom", message="lo_ioctl")) == calls > 0
    disks = rig.of_type(events, "entry", fn="device_add_disk")
    assert len(disks) == LOADS and all("do_init_module" in disk["stack"] for disk in disks)

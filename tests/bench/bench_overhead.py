"""What --max-overhead leaves of a thread's speed, on a host with no core to spare."""

import os
import time

import rig
from measuring import FUNCTION, kernel
from table import Row

SECONDS = 30


def calls_per_second(guest, meanwhile=lambda: None):
    began = time.monotonic()
    load = guest.start_workload("calls --endless --cpu 1")
    result = meanwhile()
    time.sleep(max(0, began + SECONDS - time.monotonic()))
    (worker,) = load.stop()
    return worker["calls"] * 1e9 / (worker["end_ns"] - worker["start_ns"]), result


def seconds_until_muted(vmm):
    began = time.monotonic()
    client = vmm.client()
    client.call("events.subscribe")
    client.wait_for_event(type="notice", kind="muted")
    return time.monotonic() - began


def rows(arch):
    core = {min(os.sched_getaffinity(0))}
    with rig.PlainGuest(kernel(arch), cpus=8) as guest:
        guest.process.confine(core)
        untraced, _ = calls_per_second(guest)
        with guest.attach("--trace", FUNCTION, "--via", "hypercall", "--by", "comm",
                          socket=True) as vmm:
            vmm.confine(core)
            traced, delay = calls_per_second(guest, lambda: seconds_until_muted(vmm))
            vmm.stop()
    yield Row("From a hot hypercall to its muting", delay, "s", at_most=1)
    yield Row("Time for a call under that tracer", 1e9 / traced, "ns", "untraced", 1e9 / untraced,
              share="5/4")

"""Guest instructions of a sample with its stack, beside `perf record -g` in a Debian system."""

import contextlib

import rig
from bench_instructions import UNIT
from measuring import ICOUNT, Failure, attached, settle
from table import Row

ARCHES = ["x86_64"]
RATE = 99
CALLS = 2_000_000


def instructions(guest):
    """Of a fixed piece of work in the kernel. The guest's clock counts one nanosecond for each."""
    return guest.workload(f"bench --count {CALLS} --rounds 2")[0]["ns"]


@contextlib.contextmanager
def perf_record(guest):
    """The work keeps perf's own process off the CPU, which is in its favour."""
    guest.out(f"perf record -a -g -e cpu-clock -F {RATE} -o /tmp/perf.data >/tmp/perf 2>&1 &\n"
              "until grep -q perf_swevent /proc/timer_list || ! kill -0 $!; do sleep 0.2; done")
    settle(guest)
    yield
    report = guest.out("kill $!; wait $!; cat /tmp/perf")
    if "samples" not in report:
        raise Failure(f"perf took no samples:\n{report}")


def rows(arch):
    with rig.debian_guest("debian-perf", cpus=1, qemu=ICOUNT) as guest:
        settle(guest)
        plain = instructions(guest)

        def per_sample(sampler):
            with sampler:
                total = instructions(guest)
            return round((total - plain) / (total * RATE / 1e9))

        theirs = per_sample(perf_record(guest))
        with attached(guest) as tracing:
            ours = per_sample(tracing.of(f"profile:hz:{RATE}", by=["comm", "stack"]))
        yield Row("A sample with its stack", ours, UNIT, "`perf record -g`", theirs, share="1")

"""What a tracer that is never hit costs the host, with many possible CPUs and with two."""

import rig
from measuring import FUNCTION, core_percent, kernel
from table import Median, Row

MANY = 64
FLAGS = "--trace", FUNCTION, "--show", "current->mm->map_count"


def rows(arch):
    """The tracer may need a hypercall at any time, so the mailbox is polled."""
    machine = "virt,gic-version=3" if arch == "arm64" else None
    with (rig.PlainGuest(kernel(arch), cpus=MANY, machine=machine, append="maxcpus=2") as large,
          rig.PlainGuest(kernel(arch), cpus=2) as small):
        assert large.out("cat /sys/devices/system/cpu/possible") == f"0-{MANY - 1}"
        with large.attach(*FLAGS) as many, small.attach(*FLAGS) as two:
            ours, theirs = map(Median, zip(*([core_percent(many, 3), core_percent(two, 3)]
                                             for _ in range(3))))
    yield Row(f"Host core used by an idle tracer, {MANY} possible CPUs", ours, "%", "with 2",
              theirs, share="2", at_most=1)

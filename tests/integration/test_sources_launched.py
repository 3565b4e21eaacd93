"""Events, system calls and samples from a launched guest's first moment, and through a reboot."""

import rig
from rig import formats, schema


@rig.on_kernels("arm64-trixie", long=rig.ALL)
def test_all_three_start_at_the_gate_and_follow_a_reboot(kernel, tmp_path):
    with rig.LaunchedGuest(kernel, "--on-reboot", "continue", "-o", tmp_path / "boot.dat",
                           "--trace", "initcall:initcall_start,cpuhp:cpuhp_enter,irq:softirq_exit",
                           "--trace", "tp:initcall_start", "--count",
                           "--trace", "sys:readahead", "--trace", "profile:hz:99") as guest:
        guest.workload("calls --count 3 --cpu 0")
        guest.wait_for_shell(guest.send("reboot -f"))
        guest.workload("calls --count 4 --cpu 0")
        events = guest.finish()
    schema.check_lines(events)
    between = events.index(rig.of_type(events, "kernel")[0])
    for boot, calls in (events[:between], 3), (events[between:], 4):
        assert [(event["args"]["offset"], event["err"]) for event in
                rig.of_type(boot, "return", fn="readahead")] == [(n, "EBADF") for n in range(calls)]
        for name in "profile:hz:99", "cpuhp:cpuhp_enter":
            assert {event["cpu"] for event in rig.of_type(boot, "entry", fn=name)} == {0, 1}
        assert rig.of_type(boot, "entry", fn="profile:hz:99", tid=1)
    assert (len(rig.of_type(events, "entry", fn="initcall:initcall_start")) ==
            rig.of_type(events, "count")[-1]["count"] > 1000)
    assert not any(summary["lost"] for summary in rig.of_type(events, "summary"))
    # The guest had not yet put numbers in place of the enumerators when its formats were read.
    assert "[action=RCU]" in formats.report_text(tmp_path / "boot.dat")

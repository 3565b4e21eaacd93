"""A guest that hangs while a tracer is being changed stays open to questions, and can recover."""

import rig
from rig.tracing import traced

HOG = "echo -1 >/proc/sys/kernel/sched_rt_runtime_us; workload hog --ms 36000"


@rig.on_kernels("arm64-bookworm")
def test_a_guest_that_runs_no_work_item_is_kept(kernel):
    with rig.LaunchedGuest(kernel, "--cpus", 1, socket=True,
                           append="rcupdate.rcu_cpu_stall_suppress=1") as guest:
        guest.out("true")
        client = guest.vmm.client()
        client.call("events.subscribe")
        tracer = client.call("tracer.attach", functions=["tp:sched_process_exec"], count=True)
        start = guest.send(HOG)
        guest.expect('"ready"', start)
        client.call("tracer.detach", id=tracer["id"])
        assert "no work item" in client.wait_for_event(type="notice", kind="hung")["message"]
        assert "workload" in client.call("guest.stacks", format="text")
        guest.out("true")
        with traced(guest.vmm, "tp:sched_process_exec", count=True) as again:
            guest.workload("calls --count 1 --cpu 0")
        assert again.summary["hits"] == 1
        assert len(rig.of_type(guest.finish(), "notice", kind="hung")) == 1

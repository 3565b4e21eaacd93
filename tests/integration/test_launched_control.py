"""The control socket of a guest that vmm launches."""

import json
import re
import socket

import pytest

import rig
from rig import schema


@rig.each_cpu
@pytest.mark.usually_on("arm64")
def test_a_paused_start_sees_the_first_initcall(kernel):
    with rig.LaunchedGuest(kernel, "--paused", append="initcall_debug", socket=True) as guest:
        client = guest.vmm.client()
        assert client.call("status")["state"] == "paused"
        client.call("events.subscribe")
        client.call("tracer.attach", functions=["do_one_initcall"], limit=1)
        client.call("vm.resume")
        first = client.wait_for_event(type="entry")
        assert client.call("status")["state"] == "running"

        def logged():
            log = "\n".join(line["message"] for line in client.call("guest.dmesg"))
            return re.search(r"^calling  (\S+)\+0x0/\S+ @ 1$", log, re.MULTILINE)

        name = rig.wait_until(logged, "an initcall in the guest's log")[1]
        assert first["args"]["fn"] == client.call("guest.read", expr=f"(void *)&{name}")["value"]
        assert guest.vmm.stop() == 130
        assert client.wait_for_event(type="end")["status"] == 130
        schema.check_traffic(client)


def test_a_client_that_asks_to_be_waited_for_loses_nothing(kernel):
    calls = 60000
    with rig.LaunchedGuest(kernel, "--trace", "ksys_readahead", "--ring-size", "64K", "--paused",
                           run=f"workload calls --count {calls} --cpu 0", socket=True) as guest:
        other = guest.vmm.client()
        with socket.socket(socket.AF_UNIX) as slow, slow.makefile("rb") as lines:
            slow.settimeout(rig.DEADLINE)
            slow.connect(str(guest.vmm.socket))
            slow.sendall(b'{"method":"events.subscribe","params":{"on_full":"wait"}}\n'
                         b'{"method":"vm.resume"}\n')
            readings = []

            def is_held():
                readings.append(other.call("tracer.list")[0]["delivered"])
                return readings[-1] > 4000 and readings[-20:] == readings[-1:] * 20

            rig.wait_until(is_held, "the guest to be held")
            assert readings[-1] < calls
            events = [json.loads(line)["params"] for line in lines]
        assert guest.vmm.wait() == 0
    assert [event["args"]["offset"] for event in rig.of_type(events, "entry")] == list(range(calls))
    assert events[-1]["reason"] == "poweroff"

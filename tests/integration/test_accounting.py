"""`hits` and each of its terms, against the calls that the workload says it has made."""

import signal

import pytest

import rig

CALLS = 3000
FUNCTION = "ksys_readahead"
# Each with the offsets that it keeps.
CONDITIONS = [
    ([], lambda offset: True),
    (["--if", "offset < 2500"], lambda offset: offset < 2500),  # in the guest
    (["--if", "offset % 3 == 0"], lambda offset: offset % 3 == 0),  # on the host
    (["--if", "ret < 0 && offset % 2"], lambda offset: offset % 2),  # at the return
]


def attach(guest, via, on_full, condition):
    return guest.attach("--max-overhead", "100", "--ring-size", "64K", "--on-full", on_full,
                        "--trace", FUNCTION, "--via", via, *condition)


def make_calls(guest, count):
    return sum(worker["calls"] for worker in guest.workload(f"calls --count {count}"))


def check(vmm, made):
    """Returns the summary and the offsets, once each term agrees with its events."""
    assert vmm.stop() == 0
    events = vmm.events()
    [summary] = rig.of_type(events, "summary")
    offsets = [entry["args"]["offset"] for entry in rig.of_type(events, "entry")]
    lost = sum(gap["count"] for gap in rig.of_type(events, "lost"))
    assert (summary["hits"], summary["delivered"], summary["lost"]) == (made, len(offsets), lost)
    assert summary["filtered"] == made - len(offsets) - lost
    assert summary["complete"] == (not lost)
    return summary, offsets


@pytest.mark.parametrize("via", ["ring", "hypercall"])
@pytest.mark.parametrize("condition, keeps", CONDITIONS, ids=["all", "guest", "host", "return"])
def test_every_call_is_delivered_or_filtered(shared_guest, via, condition, keeps):
    with attach(shared_guest, via, "wait", condition) as vmm:
        made = make_calls(shared_guest, CALLS)
        summary, offsets = check(vmm, made)
    assert sorted(offsets) == sorted(list(filter(keeps, range(CALLS))) * (made // CALLS))
    assert summary["lost"] == 0


@pytest.mark.parametrize("via", ["ring", "hypercall"])
@pytest.mark.parametrize("condition, keeps", CONDITIONS[:3], ids=["all", "guest", "host"])
def test_what_a_stopped_vmm_misses_is_counted_as_lost(shared_guest, via, condition, keeps):
    """The calls of one CPU need more than twice its ring."""
    with attach(shared_guest, via, "drop", condition) as vmm:
        made = make_calls(shared_guest, 10)
        vmm.send_signal(signal.SIGSTOP)
        made += make_calls(shared_guest, CALLS)
        vmm.send_signal(signal.SIGCONT)
        summary, offsets = check(vmm, made)
    assert summary["lost"] > CALLS and offsets and all(map(keeps, offsets))
    shared_guest.assert_clean_log()

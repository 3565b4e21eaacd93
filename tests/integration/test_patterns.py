"""Patterns as other tools spell them, and patterns that match nothing."""

import pytest

import rig

pytestmark = rig.on_kernels("arm64-trixie", long=rig.ALL)
ENTRIES = ["kprobe:{}", "k:{}", "fentry:{}", "f:vmlinux:{}", "kfunc:{}", "probe:{}"]
RETURNS = ["kretprobe:{}", "kr:{}", "fexit:{}", "fr:{}", "kretfunc:{}", "{}%return"]


@pytest.fixture(scope="module")
def vmm(shared_guest):
    with shared_guest.attach("--max-overhead", "100", socket=True) as vmm:
        yield vmm
        assert vmm.stop() == 0


@pytest.fixture
def client(vmm):
    client = vmm.client()
    client.call("events.subscribe")
    yield client
    client.close()


def listed(client, pattern):
    return {function["fn"] for function in client.call("functions.list", pattern=pattern)}


def unmatched(client):
    return [event["message"] for event in rig.of_type(client.events, "notice", kind="unmatched")]


def test_each_spelling_sees_every_call(shared_guest, client):
    ids = {form: client.call("tracer.attach", functions=[form.format("ksys_readahead")])["id"]
           for form in ENTRIES + RETURNS}
    shared_guest.workload("calls --count 7 --cpu 0")
    for form, tracer in ids.items():
        assert client.call("tracer.detach", id=tracer)["complete"]
        assert len(rig.of_type(client.events, "entry", tracer=tracer)) == 7
        assert len(rig.of_type(client.events, "return", tracer=tracer)) == 7 * (form in RETURNS)


def test_systems_have_the_events_that_the_guest_lists(shared_guest, client):
    for system in "sched", "block", "raw_syscalls":
        events = shared_guest.out(f"cd /sys/kernel/tracing/events/{system}; ls -d */; cd /")
        assert listed(client, f"{system}:*") == {f"{system}:{name[:-1]}" for name in events.split()}
        assert listed(client, f"tp:{system}:*") == {f"tp:{name[:-1]}" for name in events.split()}
    assert listed(client, "rt:sched_switch") == {"tp:sched_switch"}
    assert not listed(client, "block:sched_switch")
    tracer = client.call("tracer.attach", functions=["sched:sched_process_exec"], count=True)
    shared_guest.out("/bin/true; /bin/true; /bin/true")
    summary = client.call("tracer.detach", id=tracer["id"])
    assert (summary["hits"], summary["complete"]) == (3, True)


def test_a_slip_is_told_when_its_module_comes(shared_guest, client):
    right, wrong = (client.call("tracer.attach", functions=[name], count=True)["id"]
                    for name in ("kprobe:brd:brd_submit_bio", "brd:brd_submit_boi"))
    shared_guest.out("modprobe brd")
    assert "nearest: brd_submit_bio" in client.wait_for_event(kind="unmatched")["message"]
    shared_guest.out("rmmod brd")
    assert client.call("tracer.detach", id=right)["complete"]
    assert not client.call("tracer.detach", id=wrong)["complete"]
    assert len(unmatched(client)) == 1


@pytest.mark.parametrize("key, pattern, hint", [
    ("functions", "sched:sched_swich", "nearest: sched:sched_switch"),
    ("functions", "shed:sched_switch", "no module 'shed' is loaded (nearest: sched"),
    ("functions", "dummy:*", "no module 'dummy' is loaded"),
    ("graph", "vfs_raed", "nearest: vfs_read"),
    ("exclude", "kprobe:vfs_raed", "nearest: vfs_read"),
])
def test_a_pattern_that_never_matched_clears_complete(client, key, pattern, hint):
    tracer = {"functions": ["ksys_readahead"]}
    tracer[key] = [*tracer.get(key, []), pattern]
    summary = client.call("tracer.detach", id=client.call("tracer.attach", tracer)["id"])
    (message,) = unmatched(client)
    assert f"'{pattern}'" in message and hint in message and not summary["complete"]


def test_the_right_name_is_suggested(vmm, client):
    for pattern, hint in [("sched_switch", "tracepoint:sched_switch, tp:sched_switch"),
                          ("VFS_READ", "vfs_read"), ("VFS_*", "vfs_*"), ("tp:vfs_read", "vfs_read"),
                          ("sched", "sched:*"), ("sys_openat", "sys:openat"),
                          ("__s390x_sys_openat", "sys:openat")]:
        with pytest.raises(rig.RpcError) as refusal:
            client.call("tracer.attach", functions=[pattern])
        listing = rig.run("--socket", vmm.socket, "list", pattern, program=rig.VMMCTL)
        assert listing.status == 1
        assert f"(nearest: {hint})" in str(refusal.value) and f"(nearest: {hint})" in listing.stderr


def test_the_guests_own_list_is_taken_as_a_file(shared_guest, vmm, tmp_path):
    """A part of it, since a request of the socket holds 1 MiB."""
    shared_guest.out("modprobe loop")
    lines = shared_guest.fetch("grep -v __ftrace_invalid /sys/kernel/tracing/"
                               "available_filter_functions | tail -n 20000").decode().splitlines()
    (tmp_path / "list").write_bytes("\r\n".join(["\ufeff# saved on Windows", "", *lines]).encode())
    listing = rig.run("--socket", vmm.socket, "--json", "list", f"@{tmp_path}/list",
                      program=rig.VMMCTL)
    assert listing.status == 0 and "lo_ioctl [loop]" in lines
    assert {site["fn"] for site in rig.parse_jsonl(listing.stdout)} >= {
        line.split()[0] for line in lines}


def test_other_kinds_of_probe_are_refused(client):
    with pytest.raises(rig.RpcError, match="interval: probes are not supported"):
        client.call("tracer.attach", functions=["vfs_read"], graph=["interval:s:1"])
    for flag in "--trace", "--list":
        refused = rig.run("--kernel", "vmlinuz", flag, "uprobe:/bin/sh:main")
        assert refused.status == 2 and "uprobe:" in refused.stderr

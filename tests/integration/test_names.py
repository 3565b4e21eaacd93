"""Files and code made at run time have the names that the guest gives them."""

import pytest

import rig
from rig.programs import put_program
from rig.tracing import EXACT, traced

pytestmark = rig.on_kernels("arm64-trixie", "x86_64-bookworm", long=rig.ALL)
HELPER = "bpf_get_socket_cookie"


@pytest.fixture(scope="module")
def vmm(shared_guest):
    put_program(shared_guest, "special_files")
    put_program(shared_guest, "bpf_caller")
    shared_guest.out("cd /proc/sys/net/core; echo 1 | tee bpf_jit_enable bpf_jit_kallsyms; cd /")
    with shared_guest.attach(*EXACT, socket=True) as vmm:
        yield vmm
        assert vmm.stop() == 0


def test_path_equals_the_link_in_proc(shared_guest, vmm):
    with traced(vmm, "security_file_ioctl", when="cmd == 0x7a7a", show=["path(file)"]) as tracer:
        links = shared_guest.out("special_files").splitlines()
    assert len(links) == 20
    assert [entry["show"]["path(file)"] for entry in tracer.of("entry")] == links


def test_stacks_name_bpf_programs_that_take_each_others_place(shared_guest, vmm):
    with (traced(vmm, HELPER, stack=True) as listed, traced(vmm, HELPER, by=["stack"]) as counted):
        names = shared_guest.out("bpf_caller 0 $(seq 20)").split()
    entries = listed.of("entry")
    assert [(entry["caller"], entry["stack"][0]) for entry in entries] == list(zip(names, names))
    assert all("ksys_write" in entry["stack"] for entry in entries)
    assert sorted(row["key"]["stack"][0] for row in counted.of("count")) == sorted(names)


def test_a_caller_in_a_bpf_program_is_named_as_in_kallsyms(shared_guest, vmm):
    with (traced(vmm, HELPER) as listed, traced(vmm, HELPER, by=["caller"]) as counted):
        shared_guest.out("bpf_caller 1000000 mine >/dev/null &")
        listed.client.wait_for_event(type="entry")
    said = shared_guest.out("grep -m 1 'bpf_prog_.*_mine' /proc/kallsyms; kill $!").split()[2]
    assert [entry["caller"] for entry in listed.of("entry")] == [said]
    assert [row["key"]["caller"] for row in counted.of("count")] == [said]


def test_an_ftrace_trampoline_is_named(kernel, shared_guest, vmm):
    """Only x86-64 makes one for a user of ftrace; the others enter it in the kernel's text."""
    commands = "/sys/kernel/tracing/set_ftrace_filter"
    shared_guest.out(f"echo ksys_readahead:stacktrace >{commands}")
    with traced(vmm, "stack_trace_save", stack=True) as tracer:
        shared_guest.workload("calls --count 1 --cpu 0")
    shared_guest.out(f"echo '!ksys_readahead:stacktrace' >{commands}")
    [entry] = tracer.of("entry")
    assert not [name for name in entry["stack"] if name.startswith("0x")]
    assert ("ftrace_trampoline" in entry["stack"]) == (kernel.arch == "x86_64")

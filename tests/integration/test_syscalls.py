"""sys:, against a program whose calls are known and against the guest's own events."""

import re
import subprocess

import pytest

import rig
from rig import formats
from rig.tracing import EXACT, code_of, syscall, traced

pytestmark = rig.on_kernels(*rig.kernels.ONE_PER_CPU, long=rig.ALL)

TARGETS = {"arm64": ("aarch64", "armv7"), "x86_64": ("x86_64", "i386"), "riscv64": ("riscv64",)}
OURS = ("--if", 'comm ~ "calls-*"')
TRACEFS = "/sys/kernel/tracing"


@pytest.fixture(scope="module")
def guest(shared_guest, tmp_path_factory):
    """With /bin/calls-TARGET for each ABI that the guest has."""
    clang, linker = (subprocess.check_output([rig.CHECKOUT / "tools/find-llvm", tool], text=True)
                     .strip() for tool in ("clang", "ld.lld"))
    for target in TARGETS[shared_guest.kernel.arch]:
        program = tmp_path_factory.mktemp("calls") / target
        subprocess.run([clang, f"--target={target}-linux-gnu{'eabi' * (target == 'armv7')}", "-O1",
                        "-static", "-nostdlib", "-fno-pic", "-fuse-ld=lld", f"--ld-path={linker}",
                        "-Wl,-e,start,--no-relax", rig.CHECKOUT / "tests/programs/system_calls.c",
                        "-o", program], check=True)
        shared_guest.put(f"/bin/calls-{target}", program.read_bytes())
    yield shared_guest
    shared_guest.assert_clean_log()


def run_calls(guest, target=None):
    assert guest.sh(f"calls-{target or TARGETS[guest.kernel.arch][0]}").status == 42


def outcomes(events):
    return [(event["fn"], event["args"], event.get("err", event["ret"]))
            for event in rig.of_type(events, "return")]


def test_each_call_comes_once_with_its_names_strings_and_result(guest):
    with guest.attach("--trace", "sys:*", *OURS) as vmm:
        for target in TARGETS[guest.kernel.arch]:
            run_calls(guest, target)
        parent = int(guest.out("echo $$"))
        events = vmm.finish()
    assert rig.of_type(events, "summary")[0]["complete"]
    for target in TARGETS[guest.kernel.arch]:
        own = [event for event in events if event.get("comm") == f"calls-{target}"]
        calls = outcomes(own)
        narrow = target in ("i386", "armv7")
        assert [call[0] for call in calls] == [
            "close", "openat", "openat", "openat", "write", "lseek", "fstat", "utimensat",
            "mmap2" if narrow else "mmap", "getppid", "execve", "close"]
        close, create, cold, fault, write, seek, _, touch, mapping, getppid, execve, _ = calls
        file = create[2]
        assert close[1:] == ({"fd": 2**32 - 77}, "EBADF")
        assert create[1] == {"dfd": -100, "filename": "/tmp/calls", "flags": 0o1102, "mode": 0o640}
        assert (cold[1]["filename"], cold[2]) == ("/no/such/cold", "ENOENT")
        assert "error" in fault[1]["filename"] and fault[2] == "EFAULT"
        assert (write[1]["fd"], write[1]["count"], write[2]) == (file, 10, 10)
        assert seek[1:] == ({"fd": file, "offset": -4, "whence": 2}, 6)
        assert (touch[1]["filename"], touch[2]) == ("0x0", 0)
        assert list(mapping[1].values())[:4] == [0, 8192, 1, 0x22] and len(mapping[1]) == 6
        assert getppid[1:] == ({}, parent)
        assert (execve[1]["filename"], execve[2]) == ("/missing", "ENOENT")
        assert re.fullmatch(r"missing .?two words.? 3", execve[1]["argv"])
        entries = rig.of_type(own, "entry")
        assert [entry["args"] for entry in entries[:-1]] == [call[1] for call in calls]
        assert (entries[-1]["fn"], entries[-1]["args"]) == ("exit_group", {"error_code": 42})


def test_a_real_program_makes_the_calls_that_the_guest_itself_sees(guest):
    """With --via ring, all arguments are numbers, as in the guest's events."""
    with guest.attach("--trace", "sys:*", "--via", "ring", *EXACT) as vmm:
        guest.out(f"(cd {TRACEFS} && echo >trace && echo 1 >events/raw_syscalls/enable)")
        pid = int(guest.out("/bin/ls -lR /sys/kernel/mm /etc /missing >/dev/null 2>&1 & "
                            "echo $!; wait"))
        guest.out(f"echo 0 >{TRACEFS}/events/raw_syscalls/enable")
        events = vmm.finish()
    text = guest.fetch(f"grep -e '-{pid} ' {TRACEFS}/trace").decode()
    theirs = re.findall(r"sys_enter: NR (\d+) \((.*)\)(?:\n.* sys_exit: NR \S+ = (\S+))?", text)
    entries = rig.of_type(events, "entry", pid=pid)
    assert len(entries) == len(theirs) > 100
    names = {}
    for entry, (number, words, _) in zip(entries, theirs):
        assert names.setdefault(number, entry["fn"]) == entry["fn"]
        for value, word in zip(entry["args"].values(), words.split(", ")):
            value, width = (int(value, 16), 64) if isinstance(value, str) else (value, 32)
            assert (value - int(word, 16)) % 2**width == 0
    assert len(set(names.values())) == len(names) > 10
    assert ([event["ret"] for event in rig.of_type(events, "return", pid=pid)] ==
            [int(result) for _, _, result in theirs if result])


def test_names_and_arguments_are_those_of_the_guests_events(guest):
    listed = rig.parse_jsonl(rig.run("--qmp", guest.qmp, "--list", "sys:*", "--json").stdout)
    ours = {line["fn"]: re.findall(r"(\w+)[,)]", line["prototype"].replace("(void)", ""))
            for line in listed}
    assert len(ours) == len(listed)
    text = guest.fetch(f"cat {TRACEFS}/events/syscalls/sys_enter_*/format").decode()
    renamed = {"newstat": "stat", "newlstat": "lstat", "newfstat": "fstat", "newuname": "uname",
               "umount": "umount2", "sendfile64": "sendfile", "fadvise64_64": "fadvise64",
               "arm64_personality": "personality"}
    theirs = {renamed.get(name, name): [field for field in re.findall(r"(\w+);\toffset", fields)
                                        if not field.startswith("__")]
              for name, fields in re.findall(r"name: sys_enter_(\w+)\n.*?\n\n(.*?)\n\n", text,
                                             re.DOTALL)}
    assert len(theirs) > 280 and {name: ours.get(name) for name in theirs} == theirs


def test_summaries_and_every_format(guest, tmp_path):
    files = {ending: tmp_path / f"calls.{ending}" for ending in ("txt", "dat", "perfetto.json")}
    with guest.attach("--trace", "sys:*", *OURS, "--count",
                      "--trace", "sys:open*,sys:close", *OURS, "--hist", "duration", "--by", "fn",
                      "--trace", "sys:*", "--if", 'err == EBADF && comm ~ "calls-*"',
                      "--via", "ring",
                      "--trace", "sys:execve", "--if", "!err",
                      "--trace", "sys:openat", "--if", 'args->filename ~ "/no/*"', "--flight", "1M",
                      *(word for path in files.values() for word in ("-o", path))) as vmm:
        run_calls(guest)
        events = vmm.finish()
    for kind in ("count", "hist"):
        rows = {row["key"]["fn"]: row["count"] for row in rig.of_type(events, kind)}
        assert (rows["openat"], rows["close"], len(rows)) == (3, 2, 10 if kind == "count" else 2)
    assert outcomes(rig.of_type(events, "return", tracer=3)) == [
        ("close", {"fd": 2**32 - 77}, "EBADF")]
    program = f"calls-{TARGETS[guest.kernel.arch][0]}"
    assert [(event["args"]["filename"], event["args"]["argv"], event["comm"]) for event in
            rig.of_type(events, "return", tracer=4)] == [(f"/bin/{program}", program, program)]
    call = 'dfd=-100, filename="/no/such/cold", flags=0, mode=0'
    assert f"openat({call}) = -2 (ENOENT)\n" in files["txt"].read_text()
    assert f"openat: {call.replace(',', '')}" in formats.report_text(files["dat"])
    assert [event["args"]["args"]["filename"] for event in formats.perfetto(files["perfetto.json"])
            if event["name"] == "openat"] == ["/no/such/cold"]


def test_a_call_shares_its_wrapper_with_other_tracers_and_leaves_it_as_it_was(guest):
    wrapper = syscall(guest.kernel, "lseek")
    before = code_of(guest, wrapper)
    with guest.attach("--allow-writes", *EXACT, socket=True) as vmm:
        with traced(vmm, "sys:lseek", when="whence == 2 && offset < 0", graph=["*lseek*"]) as call:
            with traced(vmm, wrapper, ret=True, when='comm ~ "calls-*"') as function:
                guest.out(f"(cd {TRACEFS} && echo {wrapper} >set_ftrace_filter && "
                          "echo function >current_tracer)")
                run_calls(guest)
                theirs = re.findall(rf"-(\d+) .* {wrapper} ", guest.out(f"cat {TRACEFS}/trace"))
                guest.out(f"(cd {TRACEFS} && echo nop >current_tracer && echo >set_ftrace_filter)")
            run_calls(guest)
        with traced(vmm, "sys:openat", when='filename == "/init"', override="-EROFS"):
            assert "Read-only file system" in guest.sh("cat /init").output
        assert code_of(guest, wrapper) == before
    assert [(event["ret"], theirs.count(str(event["tid"])))
            for event in function.of("return")] == [(6, 1)]
    assert [event["ret"] for event in call.of("return", depth=0)] == [6, 6]
    assert "shmem_file_llseek" in {event["fn"] for event in call.of("entry") if event["depth"]}
    assert call.summary["missed_returns"] == call.summary["lost"] == 0


def test_pid_is_the_caller_unless_all_calls_have_such_an_argument(guest):
    shell = int(guest.out("echo $$"))
    with guest.attach("--trace", "sys:*", "--if", f"pid == {shell}", "--count",
                      "--trace", "sys:kill", "--if", "pid == 1", "--count",
                      "--trace", "sys:*", "--if", f"$pid == {shell}", "--count") as vmm:
        guest.out("kill -0 1; kill -0 1; kill -0 $$; kill -0 $$; kill -0 $$; (kill -0 $$)")
        events = vmm.finish()
    assert [row["count"] for row in rig.of_type(events, "count", key={"fn": "kill"})] == [5, 2, 5]


@pytest.mark.usually_on("arm64")
def test_a_wrong_name_is_refused_with_the_nearest(guest):
    for pattern, hint in ("sys:opnat", "nearest: openat"), ("openat", "sys:openat"):
        result = rig.run("--qmp", guest.qmp, "--trace", pattern)
        assert result.status == 1 and hint in result.stderr

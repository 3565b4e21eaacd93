"""--exec and --copy: a program on a bare kernel."""

import shlex
import shutil
import subprocess

import pytest

import rig
from guest_images import initramfs
from rig import launching
from rig.launching import busybox_command as shell
from rig.machine import Machine, failure_of


def run_to_end(kernel, command, *words, **options):
    machine = Machine(*words, kernel=kernel.vmlinuz, exec=command, cpus=1,
                      append=kernel.command_line("GIVEN=yes", False), **options)
    machine.call("resume")
    machine.wait_for_status(state="powered_off")
    status = machine.call("exec_status")
    machine.finish()
    assert not rig.log_problems(machine.stdout)
    return status, machine.stdout


@rig.each_cpu
def test_the_program_gets_its_arguments_files_and_a_working_system(kernel, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/first").write_text("one\n")
    (tmp_path / "second").write_text("two and")
    shutil.copy(initramfs.busybox(kernel.arch), tmp_path)
    script = ("echo \"<$0|$1|$2>\" $GIVEN; cat data/first first /second; echo; "
              f"cat {tmp_path}/second; echo; cat /proc/1/comm; ls -d /dev/null /sys/kernel /tmp; "
              "cat /sys/class/net/lo/flags; sleep 1000 & (true &); exit 42")
    status, console = run_to_end(
        kernel, f"./busybox sh -c {shlex.quote(script)} 'a b' \"\" c\\ d", "copy=data/first",
        f"copy={tmp_path}/second", cwd=tmp_path)
    assert "<a b||c d> yes\none\none\ntwo and\ntwo and\ninit\n" in console
    assert "No such file" not in console and "\n0x9\n" in console
    assert status == 42


def compressed_initrd(kernel, folder, command):
    with open(kernel.initrd) as plain, open(folder / "initrd", "wb") as packed:
        subprocess.run(command.split(), stdin=plain, stdout=packed, check=True)
    return folder / "initrd"


@pytest.mark.parametrize("packer", ["lz4 -l", *(
    pytest.param(packer, marks=pytest.mark.long)
    for packer in ["cat", "gzip -1", "bzip2 -1", "lzma -0", "xz -0 -Ccrc32", "lzop", "zstd"])])
def test_it_runs_on_top_of_an_initrd(kernel, tmp_path, packer):
    command = shell(kernel, "workload calls --count 1 && kill -SEGV $$")
    initrd = compressed_initrd(kernel, tmp_path, packer)
    assert run_to_end(kernel, command, initrd=initrd)[0] == 128 + 11


@pytest.mark.long
def test_a_program_that_powers_off_leaves_no_verdict(kernel):
    assert run_to_end(kernel, shell(kernel, "poweroff -f"), initrd=kernel.initrd)[0] == -1


@pytest.mark.long
def test_the_program_is_not_run_on_half_an_initrd(kernel, tmp_path):
    initrd = compressed_initrd(kernel, tmp_path, "gzip -1")
    initrd.write_bytes(initrd.read_bytes()[:500_000])
    done = launching.run(kernel, "--initrd", initrd, "--exec", shell(kernel, "echo has$?run"))
    assert done.status == 1 and "could not unpack all of the initramfs" in done.stderr
    assert "has0run" not in done.stdout


@rig.on_kernels("x86_64-trixie")
def test_a_script_gets_the_hosts_programs_and_folders_and_needs_no_acpi(kernel, tmp_path):
    launching.compile_with_library(kernel, tmp_path, "-Wl,-rpath,$ORIGIN/lib")
    (tmp_path / "data/deep/empty").mkdir(parents=True)
    (tmp_path / "data/deep/file").write_text("inside\n")
    (tmp_path / "data/deep/file").chmod(0o640)
    (tmp_path / "data/sort").write_text("is no program")
    (tmp_path / "data/link").symlink_to("deep/file")
    listing = "find data -printf '%p %y %m %l\\n' | sort; cat data/link; ./program"
    launching.write_script(tmp_path / "script", f"#!/usr/bin/env bash\nset -e\n{listing}\n"
                                                "test ! -e /sys/firmware/acpi\n")
    on_host = subprocess.check_output(listing, shell=True, cwd=tmp_path, text=True,
                                      env={"PATH": "/usr/bin:/bin"})
    done = launching.run(kernel, "--exec", "./script", "--copy", "data/", "-o", "out.jsonl",
                         append="acpi=off", cwd=tmp_path)
    assert on_host in done.stdout and "answer 42" in on_host
    end = rig.read_jsonl(tmp_path / "out.jsonl")[-1]
    assert (done.status, end["reason"]) == (0, "poweroff") and "rebooted" not in done.stderr


@pytest.mark.long
@rig.on_kernels("x86_64-trixie")
@pytest.mark.parametrize("script, flags, status", [
    ("true", ["--trace", "bprm_execve"], 0),
    ("exit 3", ["--trace", "bprm_execve", "--on-reboot", "continue"], 6),
    ("poweroff -f", [], 0),
    ("poweroff -f", ["--trace", "bprm_execve"], 0),
])
def test_each_way_to_end_without_acpi(kernel, script, flags, status):
    done = launching.run(kernel, "--exec", shell(kernel, script), *flags, append="acpi=off")
    assert done.status == status


@rig.on_kernels(long=rig.ONE_PER_CPU)
def test_a_dynamic_program_of_any_cpu_gets_its_libraries(kernel, tmp_path):
    launching.compile_with_library(kernel, tmp_path)
    done = launching.run(kernel, "--exec", "./program", "--copy", "lib", cwd=tmp_path)
    assert done.status == 0 and "answer 42" in done.stdout


def test_what_cannot_run_is_refused_with_its_remedy(kernel, tmp_path):
    launching.compile_with_library(kernel, tmp_path)
    for name, text in ("script", "#!/no/sh\n"), ("dos", "#!/bin/sh\r\n"), ("text", "echo\n"):
        launching.write_script(tmp_path / name, text)
    with open(tmp_path / "huge", "w") as huge:
        huge.truncate(300 << 20)
    busybox = initramfs.busybox(kernel.arch)
    frame = compressed_initrd(kernel, tmp_path, "lz4")
    for words, message in [
        (["exec=./none"], "cannot open the --exec program './none': No such file"),
        (["exec=no-such-tool"], "'no-such-tool': it is not in the current folder or on PATH"),
        (["exec=./script"], "needs its interpreter /no/sh, which this host lacks for arm64"),
        (["exec=./dos"], "DOS line ends"),
        (["exec=./text"], "begin a script with #!"),
        (["exec=./program"], "needs libanswer.so, which this host lacks for arm64: name its"),
        ([f"exec={initramfs.busybox('x86_64')}"], "is not built for arm64"),
        ([f"exec={busybox} 'open"], "a quote is not closed"),
        (["exec= "], "needs a program"),
        ([f"exec={busybox}", "copy=none"], "cannot open the --copy file 'none'"),
        ([f"exec={busybox}", "copy=huge"], "over 256 MiB, and half of --memory"),
        ([f"exec={busybox}", "initrd=text"], "is no cpio archive"),
        ([f"exec={busybox}", f"initrd={frame}"], "make it with lz4 -l"),
    ]:
        assert message in str(failure_of(Machine, *words, kernel=kernel.vmlinuz, cwd=tmp_path))


@pytest.mark.parametrize("ending, status", [("true", 0), ("exit 3", 6)])
def test_vmm_traces_the_program_and_passes_its_verdict_on(kernel, ending, status):
    command = shell(kernel, f"/workload calls --count 7 --cpu 0; {ending}")
    done = rig.run("--kernel", kernel.vmlinuz, "--append", kernel.command_line("", False),
                   "--exec", command, "--copy", initramfs.workload(kernel.arch),
                   "--format", "jsonl", "--trace", "ksys_readahead")
    events = rig.parse_jsonl(done.stdout)
    assert [event["args"]["offset"] for event in rig.of_type(events, "entry")] == list(range(7))
    assert done.status == events[-1]["status"] == status
    assert ("ended with status 3" in done.stderr) == bool(status)

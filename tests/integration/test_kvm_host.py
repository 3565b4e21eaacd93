"""tools/kvm-host, and what vmm does on such a host before a guest has booted."""

import platform
import shutil

import rig

# `script` gives vmm a terminal, and types the escape once the terminal is raw.
ON_A_TERMINAL = """
cat >session <<EOF
tty >terminal; stty -g >before
vmm --kernel vmlinuz --append quiet; echo \\$? >status
stty -g >after
EOF
{
    until [ -s before ] && [ "$(stty -g <"$(cat terminal)")" != "$(cat before)" ]
    do sleep 0.1; done
    printf '\\001x'
    until [ -s after ]; do sleep 0.1; done
} | ./script -q -c 'sh session' /dev/null >&2
cmp before after && echo "restored after status $(cat status)"
"""


def test_a_command_gets_files_input_and_a_terminal_and_gives_its_status(tmp_path):
    (tmp_path / "a file").write_text("from outside\n")
    script = f'read line; echo "$line"; cat "a file"; {ON_A_TERMINAL} exit 7'
    arch = platform.machine().replace("aarch64", "arm64")
    with rig.Process(rig.KVM_HOST, "--no-build", arch, tmp_path / "a file", shutil.which("script"),
                     rig.Kernel(f"{arch}-trixie").vmlinuz, "--", "sh", "-c", script) as host:
        host.write("typed\n")
        assert host.wait() == 7
    assert host.stdout == "typed\nfrom outside\nrestored after status 0\n"
    assert "vmm: using KVM" in host.stderr


def test_an_emulated_x86_host_runs_nothing_on_its_first_cpu():
    host = rig.run("--no-build", "--cpu", "EPYC", "x86_64", "--",
                   "grep", "Cpus_allowed_list", "/proc/self/status", program=rig.KVM_HOST)
    assert host.status == 0 and host.stdout.split() == ["Cpus_allowed_list:", "1-2"]


def test_an_emulated_x86_host_loads_kvm_once_the_rate_of_its_tsc_is_settled():
    host = rig.run("--no-build", "--cpu", "EPYC", "--cpus", 1, "x86_64", "--", "sh", "-c",
                   "cat /sys/devices/system/clocksource/*0/available_clocksource; dmesg",
                   program=rig.KVM_HOST)
    assert host.status == 0 and "tsc-early" not in host.stdout.splitlines()[0]
    assert "Refined TSC" not in host.stdout[host.stdout.index("kvm_amd:"):]


def test_wrong_usage_is_explained():
    for words, reason in [(["arm64"], "a command must follow"), (["mips", "--", "true"], "mips"),
                          (["arm64", "/no/such", "--", "true"], "does not exist")]:
        refused = rig.run(*words, program=rig.KVM_HOST)
        assert refused.status == 2 and reason in refused.stderr

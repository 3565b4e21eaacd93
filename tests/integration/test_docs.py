"""The commands of docs/recipes.md and the README's script, run as they are printed."""

import os
import re
import signal
import subprocess

import pytest

import rig
from rig.examples import printed


@pytest.fixture
def start(shared_guest, tmp_path):
    (tmp_path / "qmp.sock").symlink_to(shared_guest.qmp)
    return lambda command: rig.Process(
        "sh", "-c", command, cwd=tmp_path, stdin=subprocess.DEVNULL,
        env={"PATH": f"{rig.BUILD}:{os.environ['PATH']}"})


@pytest.fixture
def recipe(shared_guest, start):
    def run(heading, commands):
        """Returns what vmm printed while the guest ran these commands."""
        vmm = start("exec " + printed("docs/recipes.md", heading))
        vmm.err.expect("^vmm: tracing")
        shared_guest.out(commands)
        assert vmm.stop() == 0
        assert max(map(len, vmm.stdout.splitlines()), default=0) <= 100, vmm.stdout
        return vmm.stdout
    return run


def test_what_eats_the_cpu(recipe):
    text = recipe("What is eating", "timeout 1 dd if=/dev/zero of=/dev/null bs=1M; true")
    busy = [line for line in text.splitlines() if "|" in line and "[idle]" not in line]
    assert re.search(r"\| dd +\w*(clear_user|read_zero)", busy[0]) and "[idle]" in text


def test_what_a_process_asks_of_the_kernel(recipe):
    text = recipe("What does this process", "! cat /proc/uptime /proc/version /missing")
    assert re.search(r" 3 \|.*\| openat\n", text) and re.search(r" 2 \|.*\| close\n", text)


def test_a_drivers_probe(recipe):
    text = recipe("What did this driver", "modprobe virtio_pci && modprobe virtio_blk")
    assert re.search(r"virtblk_probe\(.*\{\n.* init_vq\(.*= 0\n", text)
    assert re.search(r"\} virtblk_probe = 0", text)


def test_where_an_error_comes_from(shared_guest, recipe):
    shared_guest.out("modprobe brd && modprobe ext4")
    text = recipe("Where does", "mount -t tmpfs none /mnt; umount /mnt; "
                                "! mount -t ext4 /dev/ram0 /mnt")
    failed = re.findall(r"(\w+)(?:\(.*\)(?: \[ext4\])?)? = -22 \(EINVAL\)", text)
    assert failed[0] == "ext4_fill_super" and failed[-1] == "__arm64_sys_mount"
    assert text.count("__arm64_sys_mount(") == 1


def test_fsync_latency(recipe):
    text = recipe("How long", "for i in 1 2 3 4 5 6 7; do "
                              "dd if=/dev/zero of=/dev/ram1 count=$i conv=fsync; done")
    assert re.search(r'comm="dd", 7 calls', text)


def test_who_executes_and_opens_what(recipe):
    text = recipe("Who executes", "/bin/cat /proc/uptime")
    assert re.search(r'bprm_execve\(.*bprm->filename="/bin/cat"', text)
    assert re.search(r'cat .*security_file_open\(.*path\(file\)="/proc/uptime"', text)


def test_a_flame_graph(recipe, tmp_path):
    recipe("Who calls", "workload open /init /init /init --comm opener")
    stacks = [line.rsplit(" ", 1) for line in (tmp_path / "free.folded").read_text().splitlines()]
    assert sum(int(count) for stack, count in stacks if re.fullmatch(
        r"opener;.*;do_sys_openat2;putname;kmem_cache_free", stack)) == 3


def test_an_allocation_fails_once(shared_guest, start):
    vmm = start("exec " + printed("docs/recipes.md", "Make this"))
    vmm.err.expect("^vmm: tracing")
    assert "Cannot allocate memory" in shared_guest.sh("/bin/cat /proc/version").output
    assert "Linux version" in shared_guest.out("/bin/cat /proc/version")
    assert vmm.wait() == 0
    assert max(map(len, vmm.stdout.splitlines())) <= 100, vmm.stdout
    shared_guest.assert_clean_log()


def test_the_readmes_script(shared_guest, start):
    vmm = start("exec vmm --qmp qmp.sock --socket vm.sock")
    vmm.err.expect("^vmm: listening")
    script = start(printed("README.md", "Scripting"))
    rig.wait_until(lambda: "bprm_execve" in rig.run(
        "--socket", "vm.sock", "callsites", program=rig.VMMCTL, cwd=f"/proc/{vmm.pid}/cwd").stdout,
        "the tracer")
    shared_guest.out("/bin/true; /bin/uname; /bin/date; /bin/id")
    script.out.expect("date\n")
    assert vmm.stop(signal.SIGTERM) == 0
    assert (script.wait(), script.stdout) == (0, "/bin/true\n/bin/uname\n/bin/date\n")


def test_the_last_calls_before_a_panic(shared_guest, start, tmp_path):
    """It ends the guest, so it comes last."""
    vmm = start("exec " + printed("docs/recipes.md", "What were"))
    vmm.err.expect("^vmm: tracing")
    shared_guest.send("echo c >/proc/sysrq-trigger")
    assert vmm.wait() == 3
    text = (tmp_path / "crash.txt").read_text()
    calls = re.findall(r" sh +([\w.]+)\(", text)
    *between, last = calls[calls.index("sysrq_handle_crash") + 1:]
    assert last == "panic" and between[:1] in ([], ["irq_enter_rcu"]), "an interrupt may come"
    assert re.findall(r"([\w.]+)\(.*<- sysrq_handle_crash$", text, re.MULTILINE) == ["panic"]
    assert "sysrq triggered crash" in (tmp_path / "crash.txt.report.jsonl").read_text()

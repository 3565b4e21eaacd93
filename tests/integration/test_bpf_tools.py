"""Debian's libbpf-tools as they are, each with a workload whose answer is known."""

import re

import pytest
from guest_images.emulator import OWN_ARCH

import rig
from rig.bpf_tool import Tool
from rig.programs import put_program

pytestmark = rig.on_kernels("x86_64-trixie", long=["x86_64-bookworm", "x86_64-trixie-backports",
                                                   "arm64-trixie", "riscv64-trixie"])
READ_DISK = "dd if=/dev/vda of=/dev/null bs=8k skip=3 count=25 iflag=direct 2>/dev/null"
BUCKET = r"^ *(\d+) -> (\d+) *: (\d+) "


@pytest.fixture(scope="module")
def guest(shared_guest):
    for name in ("loopback", "two_paths"):
        put_program(shared_guest, name)
    shared_guest.out("ip link set lo up")
    yield shared_guest
    shared_guest.assert_clean_log()


def rows(text, pattern):
    return [line.split() for line in text.splitlines() if re.search(pattern, line)]


def buckets(text):
    return {(int(low), int(high)): int(count)
            for low, high, count in re.findall(BUCKET, text, re.M) if count != "0"}


def lines_after(guest, command, work, last):
    """The tool's output up to a record that matches `last`, and the work's own output."""
    with Tool(guest, *command.split()) as tool:
        said = guest.out(work)
        tool.out.expect(last)
        text = tool.finish()
    assert "incomplete" not in tool.stderr
    return text, said


def summary_after(guest, command, work):
    with Tool(guest, *command.split()) as tool:
        said = guest.out(work)
        return tool.finish(), said


def test_opensnoop_with_default_settings(guest):
    with Tool(guest, "opensnoop", "-n", "opener", flags=()) as tool:
        [pid] = {file["pid"] for file in guest.workload("open /init /nothing --comm opener")}
        tool.out.expect("/nothing")
        text = tool.finish()
    assert rows(text, "opener") == [[str(pid), "opener", "3", "0", "/init"],
                                    [str(pid), "opener", "-1", "2", "/nothing"]]
    assert tool.stderr == ""


def test_execsnoop(guest):
    text, said = lines_after(guest, "execsnoop", "/bin/sleep 0 0.0 & echo $! $$; wait $!", "0.0")
    assert rows(text, "sleep") == [["sleep", *said.split(), "0", "/bin/sleep", "0", "0.0"]]


def test_exitsnoop_and_sigsnoop(guest):
    with guest.attach(*rig.tracing.EXACT, socket=True) as vmm:
        with Tool(vmm, "exitsnoop", ready="PCOMM") as exits, Tool(vmm, "sigsnoop") as signals:
            pid, shell = guest.out("sh -c 'exit 7'; sleep 100 & sleep 0.3; kill -USR1 $!; "
                                   "wait $! 2>/dev/null; echo $! $$").split()[-2:]
            exits.out.expect("signal 10")
            signals.out.expect(rf" {pid} ")
            ended, sent = exits.finish(), signals.finish()
        assert vmm.stop() == 0
    assert [row[0] for row in rows(ended, "code 7")] == ["sh"]
    assert [row[1:3] for row in rows(ended, "signal 10")] == [[pid, shell]]
    assert [row[1:] for row in rows(sent, rf" 10 +{pid} ")] == [[shell, "sh", "10", pid, "0"]]


def test_biolatency(guest):
    text, _ = summary_after(guest, "biolatency -D", READ_DISK)
    assert re.findall(r"disk = (\S+)", text) == ["vda"] and sum(buckets(text).values()) == 25


def test_biosnoop(guest):
    """It needs a tracepoint or a function, and fails inside a kernel that has neither too."""
    if guest.sh("grep -qE ' (__traceiter_block_io_start|blk_account_io_start)$' /proc/kallsyms")[1]:
        tool = rig.bpf_tool.run(guest, "biosnoop")
        assert tool.status and "blk_account_io_start" in tool.stderr
        return
    text, _ = lines_after(guest, "biosnoop", READ_DISK, f" {16 * 27} ")
    assert [(row[1], row[3], row[4][0], *row[5:7]) for row in rows(text, "vda")] == [
        ("dd", "vda", "R", str(16 * block), "8192") for block in range(3, 28)]


def test_runqlat(guest):
    """The kernel counts how often the sleeper has come onto a CPU."""
    with Tool(guest, "runqlat", "-L") as tool:
        pid, *_, runs = guest.out(
            "sh -c 'for i in 1 2 3 4 5 6 7 8; do usleep 5000; done; exec sleep 100' & sleep 1.5\n"
            "until grep -q nanosleep /proc/$!/wchan; do sleep 0.1; done\n"
            "echo $! $(awk '/ctxt_sw/ { n += $2 } END { print n }' /proc/$!/status)").split()
        text = tool.finish()
    guest.out(f"kill {pid}; wait {pid}; true")
    assert sum(buckets(re.search(rf"tid = {pid} [\s\S]*?(\n\n|$)", text)[0]).values()) == int(runs)


def test_offcputime(guest):
    with Tool(guest, "offcputime") as tool:
        sleeps = guest.workload("sleep --ms 50 --count 6 --comm napper")
        text = tool.finish()
    [asleep] = [int(entry.split()[-1]) for entry in text.split("\n\n")
                if "hrtimer_nanosleep" in entry and f"napper ({sleeps[0]['pid']})" in entry]
    assert 6 * 45_000 <= asleep <= sum(sleep["ns"] for sleep in sleeps) / 1000
    assert "user stacks are not supported" in tool.stderr


def test_profile(guest):
    """It spends three parts in read() for each in pread()."""
    with Tool(guest, "profile", "-K", "-F", "499") as tool:
        guest.out("two_paths 2")
        text = tool.finish()
    read, pread = (sum(int(entry.split()[-1]) for entry in text.split("\n\n")
                       if re.search(rf"sys_{call}\b", entry) and "two_paths" in entry)
                   for call in ("read", "pread64"))
    assert read + pread > 40
    assert abs(pread - (read + pread) / 4) <= 5 * (3 / 16 * (read + pread)) ** 0.5


def test_tcpconnect(guest):
    text, _ = lines_after(guest, "tcpconnect -U", "loopback 127.0.0.5 8080 1234", "8080")
    assert [(row[0], *row[2:]) for row in rows(text, "loopback")] == [
        ("1234", "loopback", "4", "127.0.0.1", "127.0.0.5", "8080")]


def test_tcplife(guest):
    text, port = lines_after(guest, "tcplife", "loopback 127.0.0.6 8081 0", r"loopback.* 8081 ")
    assert ["loopback", "127.0.0.1", port, "127.0.0.6", "8081"] in [
        row[1:6] for row in rows(text, "loopback")]


def test_bindsnoop(guest):
    text, _ = lines_after(guest, "bindsnoop", "loopback 127.0.0.7 8082 0", "8082")
    assert [(row[1:4], row[-2:]) for row in rows(text, "loopback")] == [
        (["loopback", "0", "TCP"], ["8082", "127.0.0.7"])]


def test_syscount(guest):
    """It names the numbers by the host's table, which is of no use for another CPU."""
    with Tool(guest, "syscount", "-x") as tool:
        guest.workload("calls --count 700 --cpu 0")
        if guest.kernel.arch != OWN_ARCH:
            assert tool.wait() == 1 and "numbers its system calls differently" in tool.stderr
            return
        assert rows(tool.finish(), "readahead") == [["readahead", "700"]]


def test_oomkill(guest):
    work = ("sleep 100 & echo 1000 >/proc/$!/oom_score_adj; sleep 0.3\n"
            "echo f >/proc/sysrq-trigger; wait $! 2>/dev/null; echo $! $(cat /proc/loadavg)")
    text, said = lines_after(guest, "oomkill", work, "loadavg")
    assert re.findall(r'OOM kill of PID (\d+) \("(\w+)"\)', text) == [
        (said.split()[-6], "sleep")]
    guest.out("dmesg -c >/dev/null")


def test_memleak(guest):
    """Each file of a tmpfs keeps one inode from the allocator."""
    with Tool(guest, "memleak", "-T", "100", "1", ready="Ctrl-C") as tool:
        guest.out("mount -t tmpfs pad /mnt; cd /mnt; touch $(seq 90); rm $(seq 13); cd /")
        tool.out.expect(r" in 77 allocations from stack\n(.*\n){0,2}.*shmem_alloc_inode")
        tool.finish()
    guest.out("umount /mnt")


def test_funclatency(guest):
    with Tool(guest, "funclatency", "-m", "hrtimer_nanosleep") as tool:
        sleeps = guest.workload("sleep --ms 70 --count 5")
        found = buckets(tool.finish())
    assert sum(found.values()) == 5 and min(found)[0] >= 64
    assert max(found)[0] <= max(sleep["ns"] for sleep in sleeps) / 1e6


def test_mountsnoop(guest):
    text, _ = lines_after(guest, "mountsnoop", "mount -t tmpfs -o size=1m pad /mnt; umount /mnt",
                          "umount")
    assert re.search(r'mount\("pad", "/mnt", "tmpfs", \S+, "size=1m"\) = 0', text)
    assert re.search(r'umount\("/mnt", \S+\) = 0', text)


def test_cachestat_shows_the_guests_memory(guest):
    with Tool(guest, "cachestat", "1", "1") as tool:
        assert tool.wait() == 0
    cached = int(guest.out("grep ^Cached: /proc/meminfo").split()[1]) // 1024
    assert abs(int(tool.stdout.split()[-1]) - cached) <= 1

"""Our own VMM on a host with real KVM: one boot for each CPU serves all of a class's tests."""

import subprocess
import time

import pytest
from guest_images import bpf_tools, initramfs

import rig
from rig.kvm import assert_every_call, host_events, tracing

MOUNT_ROOT = ('rdinit=/bin/busybox -- sh -c "/bin/busybox --install -s /bin; '
              'mount -t devtmpfs none /dev; '
              'modprobe -a virtio_mmio virtio_blk virtio_net virtio_rng; '
              'modprobe -q crc32c_generic; modprobe ext4; '
              'mount -t ext4 /dev/vda /mnt && exec switch_root /mnt /init"')
# A tracepoint of the host's kernel, and a filter that leaves only our doorbell.
DOORBELLS = {
    "arm64": ("kvm_userspace_exit", "reason == 3"),
    "riscv64": ("kvm_userspace_exit", "reason == 35"),
    "x86_64": ("kvm_pio", "port == 0xe70"),
    "store": ("kvm_mmio", "type == 2 && gpa >= 0x40000000"),
}
CONSOLE_EXITS = 3000  # for typing one command and showing its answer
READ_ONLY = b"must stay".ljust(1 << 20, b"\0")


def root_disk(kernel, folder):
    initramfs.populate(folder / "root", kernel.folder, initramfs.SOURCES / "init",
                       kernel.folder / "modules",
                       [initramfs.busybox(kernel.arch), initramfs.workload(kernel.arch)])
    subprocess.run(["/sbin/mke2fs", "-q", "-t", "ext4", "-d", folder / "root",
                    folder / "root.img", "64M"], check=True, capture_output=True)
    return folder / "root.img"


def opensnoop():
    return bpf_tools.ensure("trixie") / "bin/opensnoop"


def check_exact_count(guest, via, count, doorbell):
    with tracing(guest, "ksys_readahead", "--via", via) as events:
        with host_events(guest, "doorbells", *DOORBELLS[doorbell]) as doorbells, \
                host_events(guest, "exits", "kvm_userspace_exit") as exits:
            guest.out(f"workload calls --count {count} >/tmp/calls")
    workers = rig.parse_jsonl(guest.out("cat /tmp/calls"))
    assert_every_call(events, workers, count)
    assert doorbells == [2 * count if via == "hypercall" else 0]
    assert 0 < exits[0] - doorbells[0] < CONSOLE_EXITS


def check_transport(guest, first, devices):
    """`first` has every device, also once the other driver has looked, and its interrupts come."""
    guest.out(f"modprobe -a {first} virtio_pci virtio_mmio")
    assert guest.fetch("seq 5000").split() == [b"%d" % number for number in range(1, 5001)]
    drivers = guest.out("for device in /sys/bus/virtio/devices/*; do "
                        "basename $(readlink $device/../driver); done")
    assert drivers.replace("-", "_").split() == [first] * devices
    guest.assert_clean_log()


def on_hosts(*usual, long):
    """Pairs of a kernel and its host's CPUs. The `long` kernels get two.

    On a busy machine, two emulated CPUs spend half of their time awaiting each other.
    """
    slow = [pytest.param(name, 2, marks=pytest.mark.long)
            for name in long if (name, 2) not in usual]
    return pytest.mark.parametrize("kernel, host_cpus", [*usual, *slow], indirect=True,
                                   scope="module")


@pytest.fixture(scope="module")
def host_cpus(request):
    return request.param


class OneGuest:
    """The tests run in this order. A subclass adds the last, which ends the guest."""

    FLAGS = ()

    @pytest.fixture(scope="class")
    def folder(self, kernel, host_cpus, tmp_path_factory):
        return tmp_path_factory.mktemp("kvm")

    @pytest.fixture(scope="class")
    def guest(self, kernel, host_cpus, folder):
        (folder / "fixed.img").write_bytes(READ_ONLY)
        with rig.KvmGuest(kernel, "--net", "tap=tap0", "--allow-writes", "--ring-size", "4M",
                          "--trace", "do_one_initcall", "--count", *self.FLAGS,
                          append=MOUNT_ROOT, socket=True, host_options=["--cpus", host_cpus],
                          disks=[root_disk(kernel, folder), f"{folder}/fixed.img,ro"]) as guest:
            guest.wait_for_shell()
            yield guest

    def test_it_runs_from_its_root_disk_in_a_sandbox(self, guest):
        assert "/dev/vda / ext4 rw" in guest.out("cat /proc/mounts")
        assert guest.vmmctl("status")[0]["backend"] == "kvm"
        modes = guest.host("grep -h Seccomp: /proc/$$/task/*/status").splitlines()
        assert len(modes) > 3 and {line.split()[1] for line in modes} == {"2"}

    def test_the_first_virtio_driver_has_every_device(self, guest):
        built_in = "CONFIG_VIRTIO_PCI=y" in (guest.kernel.folder / "config").read_text()
        check_transport(guest, "virtio_pci" if built_in else "virtio_mmio", 5)

    def test_the_boot_was_traced(self, guest):
        assert rig.of_type(guest.vmmctl("tracers", 1), "count")[0]["count"] > 100

    @pytest.mark.parametrize("via, count", [("ring", 5000), ("hypercall", 2000)])
    def test_calls_and_exits_are_exact(self, guest, via, count):
        check_exact_count(guest, via, count, guest.kernel.arch)

    def test_returns_and_shown_values(self, guest):
        with tracing(guest, "ksys_readahead", "--ret", "--show", "current->pid") as events:
            workers = guest.workload("calls --count 20")
        for worker in workers:
            returns = rig.of_type(events, "return", tid=worker["tid"])
            assert [(event["ret"], event["show"]) for event in returns] == [
                (-9, {"current->pid": worker["tid"]})] * 20

    def test_override(self, guest):
        with tracing(guest, "ksys_readahead", "--if", "offset < 5", "--override", "-ENOMEM"):
            workers = guest.workload("calls --count 20")
        assert [worker["outcomes"] for worker in workers] == [{"EBADF": 15, "ENOMEM": 5}] * 2
        assert guest.workload("calls --count 20 --cpu 0")[0]["outcomes"] == {"EBADF": 20}

    def test_tracepoints(self, guest):
        with tracing(guest, "tp:sched_process_exit", "--if", 'comm == "leaver"') as events:
            workers = guest.workload("calls --count 1 --comm leaver")
        assert {worker["tid"] for worker in workers} <= {
            event["tid"] for event in rig.of_type(events, "entry")}

    def test_system_calls_events_and_samples(self, guest):
        with tracing(guest, "sys:openat,sched:sched_process_exec,profile:hz:49",
                     "--if", '$comm == "opener" || fn != "openat"') as events:
            opener, = guest.workload("open /missing --comm opener")
        assert [(event["args"]["filename"], event["err"]) for event in
                rig.of_type(events, "return", fn="openat")] == [("/missing", "ENOENT")]
        assert [event["args"]["filename"] for event in rig.of_type(
            events, "entry", fn="sched:sched_process_exec", pid=opener["pid"])] == ["/bin/workload"]
        samples = rig.of_type(events, "entry", fn="profile:hz:49")
        assert {sample["cpu"] for sample in samples} == {0, 1}

    def test_stacks(self, guest):
        pid = int(guest.out("sleep 1000 & echo $!"))
        rig.wait_until(lambda: "nanosleep" in guest.out(f"cat /proc/{pid}/wchan"), "the sleep")
        stack, = (task["stack"] for task in guest.vmmctl("stacks") if task.get("tid") == pid)
        assert "hrtimer_nanosleep" in str(stack)

    def test_a_packet_crosses_the_tap(self, guest):
        guest.host("ip addr add 192.0.2.1/24 dev tap0 && ip link set tap0 up")
        guest.out("ip addr add 192.0.2.2/24 dev eth0 && ip link set eth0 up")
        assert "1 packets received" in guest.out("ping -c 1 -W 60 -s 1400 192.0.2.1")
        guest.out("head -c 500000 /dev/urandom >/tmp/sent; nc -l -p 7000 -e cat /tmp/sent &")
        guest.out("until netstat -ltn | grep -q :7000; do sleep 0.1; done")
        received = guest.host("nc 192.0.2.2 7000 -e sh -c 'cat >received'; md5sum <received")
        assert received == guest.out("md5sum </tmp/sent")

    def test_random_numbers_come(self, guest):
        assert len(set(guest.out("head -c 32 /dev/hwrng | od -An -tx8").split())) == 4

    def test_disks_are_guarded(self, guest, folder):
        assert guest.out("head -c 9 /dev/vdb") == "must stay"
        assert guest.sh("echo changed | dd of=/dev/vdb conv=fsync").status
        assert (folder / "fixed.img").read_bytes() == READ_ONLY
        with pytest.raises(rig.RigError, match="is in use"):
            guest.host(f"vmm --backend kvm --kernel {guest.kernel.vmlinuz} "
                       f"--disk {folder}/root.img")

    def test_the_clock_stands_still_during_a_pause(self, guest):
        def uptime():
            return float(guest.out("sleep 0.1; cat /proc/uptime").split()[0])

        start, before = time.monotonic(), uptime()
        guest.vmmctl("pause")
        time.sleep(4)
        guest.vmmctl("resume")
        assert 0 < uptime() - before < time.monotonic() - start - 3.5
        guest.assert_clean_log()


@on_hosts(("arm64-trixie", 1), ("riscv64-trixie-backports", 1),
          long=[*rig.ALL, "x86_64-bookworm+cloud"])
class TestOneGuest(OneGuest):
    def test_a_panic_is_reported_and_synced_data_stays(self, guest, folder):
        guest.out("seq 20000 >/kept && sync && mount -o remount,ro /")
        guest.send("echo c >/proc/sysrq-trigger")
        assert guest.vmm.wait() == 3
        assert guest.vmm.events()[-1]["reason"] == "panic"
        report = guest.vmm.output.with_name("out.jsonl.report.jsonl").read_text()
        assert "sysrq triggered crash" in report and "sysrq_handle_crash" in report
        kept = subprocess.run(["/sbin/debugfs", "-R", "cat /kept", folder / "root.img"],
                              capture_output=True, check=True).stdout
        assert kept.split() == [b"%d" % number for number in range(1, 20001)]


@on_hosts(("x86_64-trixie", 1), long=["x86_64-trixie"])
class TestOneGuestWithRamAbove4Gib(OneGuest):
    FLAGS = "--memory", "3200M", "--on-reboot", "continue"

    def test_a_bpf_tool_is_served_from_the_sandbox(self, guest):
        guest.host(f"vmmctl --socket {guest.vmm.socket} bpf {opensnoop()} -n opener "
                   ">/tmp/opens 2>&1 & echo $! >/tmp/tool")
        openers = set()

        def opens_are_shown():
            """It writes to a file only once a few KiB have gathered."""
            opened = guest.workload("open " + "/missing " * 50 + "--comm opener")
            openers.add(opened[0]["pid"])
            return guest.host("cat /tmp/opens")

        rig.wait_until(opens_are_shown, "opensnoop to print")
        said = guest.host("kill $(cat /tmp/tool); head -2 /tmp/opens").split()
        assert said[6:] == ["opener", "-1", "2", "/missing"] and int(said[5]) in openers
        rig.wait_until(lambda: len(guest.vmmctl("callsites")) == 1, "its probes to go")

    def test_it_reboots_and_powers_off(self, guest):
        assert "100000000-107ffffff : System RAM" in guest.out("cat /proc/iomem")
        tracer = guest.vmmctl("trace", "--keep", "--trace", "ksys_readahead")[0]["id"]
        guest.workload("calls --count 10")
        guest.wait_for_shell(guest.send("reboot -f"))
        check_transport(guest, "virtio_pci", 5)
        guest.workload("calls --count 10")
        assert len(rig.of_type(guest.finish(), "entry", tracer=tracer)) == 40


@on_hosts(long=["arm64-bookworm"])
def test_an_old_arm64_host_with_a_gicv2_and_much_ram(kernel, host_cpus):
    """Linux 6.1 has no SMCCC filter, so the doorbell is a store."""
    host = ["--kernel", kernel.name, "--gic", "2", "--cpu", "cortex-a72", "--cpus", host_cpus]
    with rig.KvmGuest(kernel, "--memory", "4352M", host_options=host, socket=True) as guest:
        assert "GIC-0" in guest.out("cat /proc/interrupts")
        assert int(guest.out("grep MemTotal /proc/meminfo").split()[1]) > 4 << 20
        check_exact_count(guest, "hypercall", 500, "store")
        check_transport(guest, "virtio_mmio", 2)
        guest.finish()


@rig.on_kernels(long=["riscv64-trixie", "x86_64-trixie"])
def test_a_kernel_without_virtio_pci(kernel):
    with rig.KvmGuest(kernel, append="initcall_blacklist=virtio_pci_driver_init") as guest:
        check_transport(guest, "virtio_mmio", 2)
        guest.finish()


@rig.on_kernels(long=["x86_64-trixie"])
def test_a_kernel_without_kvmclock_keeps_time(kernel):
    with rig.KvmGuest(kernel, append="no-kvmclock", host_options=["--cpus", 1]) as guest:
        assert "kvm-clock" not in guest.out("cat /sys/devices/system/clocksource/*/available*")
        began = time.monotonic()
        guest.out("sleep 10")
        assert 9.9 < time.monotonic() - began < 20
        guest.finish()


@pytest.mark.long
@rig.on_kernels("x86_64-trixie")
def test_a_launch_waits_for_its_bpf_tool(kernel):
    with rig.Process(*rig.kvm_host(kernel.arch, "--cpus", 1), "vmm", "--backend", "kvm", "--kernel",
                     kernel.vmlinuz, "--initrd", kernel.initrd, "--append",
                     kernel.command_line('run="workload open /missing --comm opener"', False),
                     "--bpf", opensnoop(), "-n", "opener") as vmm:
        assert vmm.wait() == 0
    assert vmm.stdout.split()[6:] == ["opener", "-1", "2", "/missing"]

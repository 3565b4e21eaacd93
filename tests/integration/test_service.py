"""The package's exotrace@.service under a real systemd, beside system libvirt and a KVM guest."""

import shlex
import subprocess

import pytest

import rig
from rig import formats
from rig.qemu import DebianSystem

pytestmark = [pytest.mark.long, rig.on_kernels("x86_64-trixie")]

PATIENCE = 4 * rig.DEADLINE
PROBE = "ksys_readahead"
UNIT = "exotrace@web-1"
IMAGES = "/var/lib/libvirt/images"
TEXTFILES = "/var/lib/prometheus/node-exporter"
METRICS = f"{TEXTFILES}/exotrace-web-1.prom"
DOMAIN = f"""<domain type='kvm'>
  <name>web-1</name> <memory unit='MiB'>256</memory> <vcpu>1</vcpu>
  <os>
    <type arch='x86_64' machine='pc'>hvm</type>
    <kernel>{IMAGES}/vmlinuz</kernel> <initrd>{IMAGES}/initrd</initrd> <cmdline>APPEND</cmdline>
  </os>
  <features><acpi/></features>
  <devices>
    <serial type='pty'/> <controller type='usb' model='none'/> <memballoon model='none'/>
  </devices>
</domain>"""
# The host is emulated, and a restart would hide what a kill has left.
SLOWLY = f"[Service]\nTimeoutStopSec={PATIENCE}\nRestartSec=1d\n"


def package():
    subprocess.run(["make", "-s", "-C", rig.CHECKOUT, "deb"], check=True, timeout=PATIENCE)
    return max((rig.CHECKOUT / "build").glob("exotrace_*.deb"),
               key=lambda path: path.stat().st_mtime).read_bytes()


def until(host, condition):
    host.out(f"until {condition}; do sleep 2; done", PATIENCE)


def in_guest(host, command):
    """Descriptor 7 of the host's shell is the guest's console. The output is left in `seen`."""
    host.out(f": >seen; size=$(wc -c <console); echo {shlex.quote(command)}'; echo =$?=' >&7")
    until(host, "tail -c +$size console >seen; grep -q '=[0-9]*[0-9]=' seen")
    host.out("grep -q =0= seen")


def code(host):
    return host.out("virsh qemu-monitor-command web-1 --hmp \"x /16xb 0x$address\"")


def await_metric(host, pattern, file=METRICS):
    until(host, f"grep -qs '^exotrace_{pattern}$' {file} || systemctl -q is-failed 'exotrace@*'")
    host.out(f"grep -q '^exotrace_{pattern}$' {file} || ! journalctl -t exotrace -o cat | cat")


def state(host, unit=UNIT):
    return host.out(f"systemctl show -P SubState {unit} | cat").strip()


@pytest.fixture(scope="module")
def host(kernel):
    """The service is started before its domain. `unpatched` is the code of PROBE."""
    system = DebianSystem("debian-libvirt")
    append = f"console=ttyS0 {kernel.command_line('', False)}"
    files = {"/root/exotrace.deb": package(),
             f"{IMAGES}/vmlinuz": kernel.vmlinuz.read_bytes(),
             f"{IMAGES}/initrd": kernel.initrd.read_bytes(),
             "/root/web-1.xml": DOMAIN.replace("APPEND", append).encode()}
    with rig.PlainGuest(system, disks=[f"{system.disk},snapshot=on"], cpu="EPYC", cpus=1,
                        memory="1536M", env=rig.qemu10()) as started:
        for path, data in files.items():
            started.put(path, data)
        started.out("cd /root; folder=/etc/systemd/system/exotrace@.service.d; mkdir $folder && "
                    f"printf %b {shlex.quote(SLOWLY.encode('unicode_escape').decode())} "
                    ">$folder/slowly.conf && dpkg -i exotrace.deb && virsh define web-1.xml && "
                    f"systemctl start {UNIT}", PATIENCE)
        await_metric(started, "guest_up{.*} 0")
        started.out("virsh start web-1 --paused && exec 7<>$(virsh ttyconsole web-1); "
                    "stty raw -echo <&7; cat <&7 >console & virsh resume web-1", PATIENCE)
        until(started, "grep -qs 'test guest ready' console")
        in_guest(started, f"grep -m1 ' {PROBE}$' /proc/kallsyms")
        started.out("address=$(grep -o '[0-9a-f]\\{16\\}' seen)")
        started.unpatched = code(started)
        yield started


@pytest.fixture
def service(host):
    """It counts the calls of PROBE."""
    host.out(f"echo '--trace {PROBE} --count --interval 2s --max-overhead 100' "
             f">/etc/exotrace/web-1.conf && systemctl restart {UNIT}", PATIENCE)
    await_metric(host, "guest_up{.*} 1")
    assert code(host) != host.unpatched


def samples(host, folder):
    (folder / "copy.prom").write_bytes(host.fetch(f"runuser -u nobody cat {METRICS}"))
    return formats.metrics(folder / "copy.prom")


def assert_left_clean(host):
    assert host.out("virsh domstate web-1").strip() == "running"
    assert code(host) == host.unpatched
    host.out(f"grep -q '^exotrace_guest_up{{.*}} 0$' {METRICS}")
    in_guest(host, "workload calls --count 5 && ! dmesg | grep -E 'Oops|BUG|Call Trace'")


def test_the_default_tracers_export_a_domain_that_starts_later(host, tmp_path):
    await_metric(host, "guest_up{.*} 1")
    in_guest(host, "/bin/true")
    await_metric(host, 'calls_total{.*"exec".*} [1-9][0-9]*')
    found = samples(host, tmp_path)
    assert formats.metric(found, "exotrace_guest_up", domain="web-1") == [1]
    assert "0077" in host.out(f"grep Umask /proc/$(systemctl show -P MainPID {UNIT})/status")
    assert "running" in host.out("vmmctl --socket /run/exotrace/web-1.sock status")


def test_a_person_traces_through_the_service(host, service, tmp_path):
    assert "/run/exotrace/web-1.sock" in host.out("vmm --guests | grep -e '--domain web-1'")
    host.out(f"vmm --domain web-1 --trace {PROBE} --ret -o mine.jsonl 2>mine.log & person=$!")
    until(host, "grep -qs '^vmm: tracing' mine.log || ! kill -0 $person")
    assert "through the vmm at /run/exotrace/web-1.sock" in host.out("cat mine.log")
    in_guest(host, "workload calls --count 20")
    host.out("kill $person; wait $person", PATIENCE)
    events = rig.parse_jsonl(host.fetch("cat mine.jsonl").decode())
    assert len(rig.of_type(events, "return", err="EBADF")) == 20
    await_metric(host, "calls_total{.*} 20")
    assert formats.metric(samples(host, tmp_path), "exotrace_calls_total") == [20]
    said, status = host.sh(f"vmm --domain web-1 --trace {PROBE} --flight 1M")
    assert status == 1 and "cannot do --flight" in said and "systemctl stop exotrace@" in said


def test_a_stop_leaves_the_guest_clean(host, service):
    host.out(f"systemctl stop {UNIT}", PATIENCE)
    assert state(host) == "dead"
    assert_left_clean(host)


@pytest.mark.parametrize("whom", ["main", "all"])
def test_a_kill_leaves_the_guest_clean(host, service, whom):
    host.out(f"systemctl kill -s KILL --kill-whom={whom} {UNIT}")
    until(host, f"systemctl show -P SubState {UNIT} | grep -qE 'auto-restart|failed|dead'")
    assert state(host) == "auto-restart"
    assert_left_clean(host)


def test_a_mistake_in_the_flags_is_named_and_not_retried(host):
    host.out(f"echo '--trase x' >/etc/exotrace/web-1.conf; systemctl restart {UNIT}", PATIENCE)
    until(host, f"systemctl show -P SubState {UNIT} | grep -qE 'auto-restart|failed|dead'")
    assert state(host) == "failed"
    host.out("journalctl --sync; journalctl -t exotrace | grep -q 'web-1.conf: unknown.*--trace'")
    host.out(f"systemctl reset-failed {UNIT}")
    assert_left_clean(host)


def test_a_number_of_proxmox_is_looked_for_at_its_socket(host):
    host.out("mkdir -p /etc/pve/qemu-server && touch /etc/pve/qemu-server/100.conf && "
             "systemctl start exotrace@100", PATIENCE)
    await_metric(host, 'guest_up{domain="100"} 0', f"{TEXTFILES}/exotrace-100.prom")
    host.out("journalctl --sync; journalctl -t exotrace | grep -q 'waiting.*qemu-server/100.qmp'")


def test_removing_the_package_stops_the_services(host, service):
    host.out("dpkg -r exotrace", PATIENCE)
    assert not host.out("systemctl list-units --state=active --no-legend 'exotrace@*' | cat")
    assert_left_clean(host)

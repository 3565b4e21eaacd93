"""The package's exotrace@.service under a real systemd, beside system libvirt and a KVM guest."""

import shlex
import subprocess

import pytest

import rig
from rig import formats
from rig.libvirt_host import PATIENCE, LibvirtHost

pytestmark = [pytest.mark.long, rig.on_kernels("x86_64-trixie")]

PROBE = "ksys_readahead"
UNIT = "exotrace@web-1"
TEXTFILES = "/var/lib/prometheus/node-exporter"
METRICS = f"{TEXTFILES}/exotrace-web-1.prom"
# The host is emulated, and a restart would hide what a kill has left.
SLOWLY = f"[Service]\nTimeoutStopSec={PATIENCE}\nRestartSec=1d\n"


def package():
    subprocess.run(["make", "-s", "-C", rig.CHECKOUT, "deb"], check=True, timeout=PATIENCE)
    return max((rig.CHECKOUT / "build").glob("exotrace_*.deb"),
               key=lambda path: path.stat().st_mtime).read_bytes()


def await_metric(host, pattern, file=METRICS):
    host.until(f"grep -qs '^exotrace_{pattern}$' {file} || systemctl -q is-failed 'exotrace@*'")
    host.out(f"grep -q '^exotrace_{pattern}$' {file} || ! journalctl -t exotrace -o cat | cat")


def state(host, unit=UNIT):
    return host.out(f"systemctl show -P SubState {unit} | cat").strip()


@pytest.fixture(scope="module")
def host(kernel):
    """The service is started before its domain. `unpatched` is the code of PROBE."""
    with LibvirtHost(kernel) as started:
        started.put("/root/exotrace.deb", package())
        started.out("folder=/etc/systemd/system/exotrace@.service.d; mkdir $folder && "
                    f"printf %b {shlex.quote(SLOWLY.encode('unicode_escape').decode())} "
                    ">$folder/slowly.conf && apt install ./exotrace.deb </dev/null && "
                    f"systemctl enable --now {UNIT} && systemctl is-enabled {UNIT}", PATIENCE)
        await_metric(started, "guest_up{.*} 0")
        started.start_domain()
        started.unpatched = started.code()
        yield started


@pytest.fixture
def service(host):
    """It counts the calls of PROBE."""
    host.out(f"echo '--trace {PROBE} --count --interval 2s --max-overhead 100' "
             f">/etc/exotrace/web-1.conf && systemctl restart {UNIT}", PATIENCE)
    await_metric(host, "guest_up{.*} 1")
    assert host.code() != host.unpatched


def samples(host, folder):
    (folder / "copy.prom").write_bytes(host.fetch(f"runuser -u nobody cat {METRICS}"))
    return formats.metrics(folder / "copy.prom")


def assert_left_clean(host):
    assert host.out("virsh domstate web-1").strip() == "running"
    assert host.code() == host.unpatched
    host.out(f"grep -q '^exotrace_guest_up{{.*}} 0$' {METRICS}")
    host.in_domain("workload calls --count 5 && ! dmesg | grep -E 'Oops|BUG|Call Trace'")


def test_the_default_tracers_export_a_domain_that_starts_later(host, tmp_path):
    await_metric(host, "guest_up{.*} 1")
    host.in_domain("/bin/true")
    await_metric(host, 'calls_total{.*"exec".*} [1-9][0-9]*')
    found = samples(host, tmp_path)
    assert formats.metric(found, "exotrace_guest_up", domain="web-1") == [1]
    assert "0077" in host.out(f"grep Umask /proc/$(systemctl show -P MainPID {UNIT})/status")
    assert "running" in host.out("vmmctl --socket /run/exotrace/web-1.sock status")


def test_a_person_traces_through_the_service(host, service, tmp_path):
    assert "/run/exotrace/web-1.sock" in host.out("vmm --guests | grep -e '--domain web-1'")
    host.out(f"vmm --domain web-1 --trace {PROBE} --ret -o mine.jsonl 2>mine.log & person=$!")
    host.until("grep -qs '^vmm: tracing' mine.log || ! kill -0 $person")
    assert "through the vmm at /run/exotrace/web-1.sock" in host.out("cat mine.log")
    host.in_domain("workload calls --count 20")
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
    host.until(f"systemctl show -P SubState {UNIT} | grep -qE 'auto-restart|failed|dead'")
    assert state(host) == "auto-restart"
    assert_left_clean(host)


def test_a_mistake_in_the_flags_is_named_and_not_retried(host):
    host.out(f"echo '--trase x' >/etc/exotrace/web-1.conf; systemctl restart {UNIT}", PATIENCE)
    host.until(f"systemctl show -P SubState {UNIT} | grep -qE 'auto-restart|failed|dead'")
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

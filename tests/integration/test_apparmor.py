"""System libvirt with AppArmor enforcing, and a KVM guest with default RAM, in an emulated host."""

import json

import pytest

import rig
from rig.libvirt_host import IMAGES, PATIENCE, LibvirtHost

pytestmark = [pytest.mark.long, rig.on_kernels("x86_64-trixie")]

DISKS = f"""
  <disk device='cdrom'><source file='{IMAGES}/cd.iso'/><target dev='hdc' bus='ide'/></disk>
  <disk><source file='{IMAGES}/kept.img'/><target dev='vda' bus='virtio'/></disk>
  <disk><source file='{IMAGES}/spare.img'/><target dev='vdb' bus='virtio'/></disk>"""
BACKUP = f"""<domainbackup><disks>
  <disk name='vda' type='file'><target file='{IMAGES}/backup.img'/><driver type='raw'/></disk>
</disks></domainbackup>"""
CHANGES = {
    "eject": "virsh change-media web-1 hdc --eject --force --live",
    "unplug": "virsh detach-disk web-1 vdb --live && "
              "while virsh domblklist web-1 | grep -q vdb; do sleep 1; done",
    "backup": "virsh backup-begin web-1 /root/backup.xml && "
              "until virsh domjobinfo web-1 | grep -q None; do sleep 1; done",
}


@pytest.fixture(scope="module")
def host(kernel):
    with LibvirtHost(kernel, DISKS) as started:
        started.put("/usr/local/bin/vmm", rig.VMM.read_bytes())
        started.put("/root/backup.xml", BACKUP.encode())
        started.out(f"(cd {IMAGES} && truncate -s 1M cd.iso kept.img spare.img)")
        started.start_domain()
        yield started


def profile_of(host):
    return host.out("cat /proc/$(cat /run/libvirt/qemu/web-1.pid)/attr/current").strip()


def test_we_can_leave_and_come_back_after_the_profile_is_rewritten(host):
    assert profile_of(host).endswith("(enforce)")
    before = host.code()
    for name, change in CHANGES.items():
        host.out(f"vmm --domain web-1 --trace ksys_readahead --count --max-overhead 100 "
                 f"-o {name}.jsonl 2>{name}.log & tracer=$!; "
                 f"until grep -qs '^vmm: tracing' {name}.log; do "
                 f"kill -0 $tracer || break; sleep 1; done; cat {name}.log; kill -0 $tracer",
                 PATIENCE)
        assert host.code() != before
        host.out(change, PATIENCE)
        host.in_domain("workload calls --count 100")
        said, status = host.sh(f"kill $tracer; wait $tracer; status=$?; cat {name}.log; "
                               "(exit $status)", PATIENCE)
        assert status == 0, f"after the {name}: {said}"
        assert json.loads(host.out(f"grep '\"type\":\"count\"' {name}.jsonl"))["count"] == 100
        assert host.code() == before
    assert "kthreadd" in host.out("vmm --domain web-1 --stacks | grep kthreadd", PATIENCE)
    # The rule for all that lies below the domain's folder is gone, or this would prove nothing.
    assert not host.sh("grep 'lib/libvirt/qemu/domain-.*\\*\\*' /etc/apparmor.d/libvirt/*.files")[0]
    assert not host.sh("dmesg | grep 'DENIED.*exo\\.'").output
    assert profile_of(host).endswith("(enforce)")
    assert host.out("virsh domstate web-1").strip() == "running"

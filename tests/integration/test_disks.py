"""How --disk is opened. Nothing that a guest writes may change that, or reach another file."""

import os
import subprocess

import pytest

import rig

SECRET = b"a file of the host"
SIZE = 4 << 20


def qemu_img(*arguments):
    subprocess.run(["qemu-img", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


@pytest.fixture
def make_qcow2(tmp_path):
    secret = tmp_path / "secret"

    def make(name, kind="plain"):
        options = {"plain": [], "backing": ["-b", secret, "-F", "raw"],
                   "data": ["-o", f"data_file={secret},data_file_raw=on"]}[kind]
        secret.write_bytes(bytes(SIZE))
        qemu_img("create", "-f", "qcow2", *options, tmp_path / name, SIZE)
        secret.write_bytes(SECRET.ljust(SIZE, b"\0"))
        return tmp_path / name
    return make


def opened_as(kernel, disk):
    """The format that QEMU reports, and how many files it has opened for the disk."""
    path = rig.process.short_folder() / "monitor"
    with rig.Vmm("--kernel", kernel.vmlinuz, "--disk", disk, "--console", "none",
                 qemu=["-qmp", f"unix:{path},server=on,wait=off"]) as vmm:
        rig.wait_until(lambda: rig.listens(path) or vmm.status is not None, "QEMU")
        assert vmm.status is None, vmm.stderr
        monitor = rig.Monitor(path)
        nodes = monitor.call("query-named-block-nodes")
        block = monitor.call("query-block")[0]["inserted"]
        monitor.close()
        vmm.stop()
    path.unlink(missing_ok=True)
    path.parent.rmdir()
    return block["drv"], sum(node["drv"] == "file" for node in nodes)


def refusal(kernel, disk, *arguments):
    vmm = rig.run("--kernel", kernel.vmlinuz, "--disk", disk, "--timeout", "20", *arguments)
    assert vmm.status == 1
    return vmm.stderr


def test_a_raw_disk_stays_raw_whatever_its_guest_writes(kernel, make_qcow2, tmp_path):
    kinds = ["plain", "backing", "data"]
    forged = [make_qcow2(f"{kind}.qcow2", kind).read_bytes().ljust(SIZE, b"\0") for kind in kinds]
    disks = [tmp_path / f"{kind}.img" for kind in kinds]
    for disk in disks:
        disk.write_bytes(bytes(SIZE))
    with rig.LaunchedGuest(kernel, disks=disks) as guest:
        for image, letter in zip(forged, "abc"):
            guest.put("/tmp/image", image[:1 << 20])
            guest.out(f"dd if=/tmp/image of=/dev/vd{letter} bs=1M conv=fsync")
        guest.finish()
    assert [disk.read_bytes() for disk in disks] == forged
    for disk in disks:
        assert opened_as(kernel, disk) == ("raw", 1)
    assert opened_as(kernel, f"{disks[0].rename(tmp_path / 'moved')},ro") == ("raw", 1)


def test_a_plain_qcow2_image_needs_no_declaration(kernel, make_qcow2):
    image = make_qcow2("cloud.img")
    assert opened_as(kernel, image) == opened_as(kernel, image) == ("qcow2", 1)


@pytest.mark.parametrize("kind", ["backing", "data"])
def test_only_a_declared_disk_reaches_other_files(kernel, make_qcow2, tmp_path, kind):
    image = make_qcow2("root.img", kind)
    for backend in "qemu", "kvm":
        assert f"names a {kind} file; add ,format=raw" in refusal(kernel, image,
                                                                  "--backend", backend)
    assert opened_as(kernel, f"{image},format=qcow2") == ("qcow2", 2)
    image = image.rename(tmp_path / "root.qcow2")
    assert opened_as(kernel, image) == ("qcow2", 2)
    assert opened_as(kernel, f"{image},format=raw") == ("raw", 1)


def test_a_raw_disk_that_the_host_has_changed_is_in_doubt(kernel, make_qcow2, tmp_path):
    disk = tmp_path / "root.img"
    disk.write_bytes(bytes(SIZE))
    assert "is no qcow2 image" in refusal(kernel, f"{disk},format=qcow2")
    assert opened_as(kernel, disk) == ("raw", 1)
    make_qcow2(disk.name)
    os.truncate(disk, 2 * SIZE)
    assert "has had this file as a raw disk" in refusal(kernel, disk)
    assert opened_as(kernel, f"{disk},format=qcow2") == opened_as(kernel, disk) == ("qcow2", 1)

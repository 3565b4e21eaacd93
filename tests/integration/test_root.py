"""--root, --share and --modules: the host's folders and a kernel's modules in the guest."""

import os
import shutil
import stat

import pytest

import rig
from guest_images import kernels
from rig import launching
from rig.screen import Terminal


def snapshot(folder):
    return {path: (path.lstat().st_mode, path.lstat().st_ctime_ns,
                   path.is_file() and not path.is_symlink() and path.read_bytes())
            for path in [folder, *folder.rglob("*")]}


@rig.on_kernels("x86_64-trixie", long=["x86_64-bookworm", "x86_64-trixie-backports"])
def test_a_script_runs_in_the_hosts_root_with_modules_on_demand(kernel, tmp_path):
    work = tmp_path / "work, here"
    (work / "out").mkdir(parents=True)
    (work / "old").mkdir()
    (work / "old/file").write_text("host\n")
    launching.write_script(work / "script", """#!/bin/sh -e
pwd >out/place
echo guest >>old/file; mv old new; cat new/file >out/changed
mount /dev/vda /mnt; cat /mnt/greeting >out/greeting
modprobe brd rd_nr=3; ls /sys/block >out/devices; cat /sys/module/brd/parameters/rd_size >out/size
: </dev/fuse; /sbin/modinfo -F name fuse >out/name
unshare --user true
modprobe no_such_module || mount -t absent none /mnt
""")
    before = snapshot(work / "old")
    done = launching.run(kernel, "--root", "/", "--share", "out", "--exec", "./script",
                         "--disk", launching.ext4_disk(tmp_path), "--trace", "ext4:ext4_fill_super",
                         "-o", tmp_path / "out.jsonl", image=kernels.installed(kernel.name),
                         append="brd.rd_size=1234", cwd=work)
    assert {file.name: file.read_text() for file in (work / "out").iterdir()} == {
        "place": f"{work}\n", "changed": "host\nguest\n", "greeting": "from the disk\n",
        "devices": "ram0\nram1\nram2\nvda\n", "size": "1234\n", "name": "fuse\n"}
    assert snapshot(work / "old") == before and not (work / "new").exists()
    assert "no module no_such_module was found: build it, or give its folder" in done.stdout
    assert done.status == 6 and "status 32" in done.stderr and "fs-absent" in done.stderr
    assert rig.of_type(rig.read_jsonl(tmp_path / "out.jsonl"), "entry", fn="ext4_fill_super")
    assert not rig.log_problems(done.stdout)


@rig.on_kernels("arm64-trixie", long=rig.ALL)
def test_a_root_gives_a_shell_in_the_current_folder(kernel, tmp_path):
    root = launching.busybox_root(kernel, tmp_path / "root")
    (root / "home/me").mkdir(parents=True)
    (tmp_path / "outside").mkdir()
    (tmp_path / "extra").write_text("copied\n")
    before = snapshot(root)
    with launching.start(kernel, "--root", root, "--share", tmp_path / "outside",
                         "--copy", tmp_path / "extra", image=kernels.installed(kernel.name),
                         cwd=root / "home/me") as vmm:
        vmm.write(f"echo here >file; (pwd; cat /home/me/file /extra) >{tmp_path}/outside/seen")
        vmm.popen.stdin.close()
        assert vmm.wait() == 0
    assert (tmp_path / "outside/seen").read_text() == "/home/me\nhere\ncopied\n"
    assert snapshot(root) == before


@pytest.mark.long
@rig.on_kernels("x86_64-trixie")
def test_ctrl_c_in_the_shell_ends_its_job_and_not_the_guest(kernel):
    with Terminal(rig.VMM, "--kernel", kernels.installed(kernel.name), "--root", "/",
                  "--append", kernel.command_line("", False)) as terminal:
        def wait_for(text):
            terminal.wait_for(lambda lines: any(text in line for line in lines), text)

        terminal.type("sh -c 'echo job$?; exec sleep 1000'\r")
        wait_for("job0")
        terminal.type("\x03")
        wait_for("^C")
        terminal.type("echo ended$?; exit 0\r")
        wait_for("ended130")
        rig.wait_until(lambda: terminal.lines() and "status 0" in terminal.shell.stdout, "its end")


@pytest.mark.parametrize("env", [{}, pytest.param("qemu10", marks=pytest.mark.long)])
def test_a_hostile_guest_stays_in_its_folders(kernel, tmp_path, env):
    """The test initramfs takes the place of our init, and mounts what QEMU serves by itself."""
    root = launching.busybox_root(kernel, tmp_path / "root")
    share, private = tmp_path / "share", tmp_path / "private"
    for folder in private, share / "swapped", root / "swapped":
        folder.mkdir(parents=True)
    (private / "secret").write_text("secret\n")
    for folder in root, share:
        (folder / "absolute").symlink_to(private)
        (folder / "relative").symlink_to("../private")
    before = snapshot(private)
    with rig.LaunchedGuest(kernel, "--root", root, "--share", share, "--exec", "/bin/sh",
                           "--modules", kernels.installed(kernel.name).parents[1], "--cpus", 1,
                           append="rdinit=/init", env=env and rig.qemu10()) as guest:
        guest.out("/.exotrace/bin/modprobe -a virtio_pci 9pnet_virtio 9p; "
                  "for t in root share0 modules0; do mkdir /$t; "
                  "mount -t 9p -o rw,trans=virtio,version=9p2000.L exotrace-$t /$t; done; "
                  "ls /root/bin/busybox /modules0/modules.dep; echo mine >/share0/mine")
        unchanged = snapshot(root)
        for attempt in [
                "touch /root/new", "echo x >>/root/bin/busybox", "rm /root/bin/sh",
                "chmod 777 /root/bin", "mv /root/bin /root/moved", "touch /root/bin/busybox",
                "ln -s a /root/b", "touch /modules0/new", "ln /root/bin/busybox /share0/linked",
                "mknod /share0/disk b 8 0", "mknod /share0/memory c 1 1", "chmod u+s /share0/mine",
                f"ln -s {private} /share0/own && echo x >/share0/own/new",
                *(f"cat /{tag}/{way}/secret" for tag in ("root", "share0")
                  for way in ("absolute", "relative", "../private"))]:
            assert guest.sh(attempt).status, attempt
        assert snapshot(root) == unchanged
        # Only a link that the guest takes for a folder is left for QEMU to follow.
        for tag, folder in ("root", root), ("share0", share):
            guest.out(f"cd /{tag}/swapped")
            (folder / "swapped").rmdir()
            (folder / "swapped").symlink_to(private)
            assert guest.sh("cat secret").status and guest.sh("touch new").status
        guest.vmm.stop()
    assert snapshot(private) == before and (share / "mine").read_text() == "mine\n"
    assert not any(path.is_block_device() or path.is_char_device()
                   or path.lstat().st_mode & stat.S_ISUID for path in share.iterdir())


DISK_SCRIPT = "mkdir /mnt; mount -t ext4 /dev/vda /mnt && cat /mnt/greeting"


@rig.on_kernels("arm64-trixie", long=["x86_64-bookworm"])
def test_modules_are_found_in_a_build_tree(kernel, tmp_path):
    """Stock modules, laid out as Kbuild leaves them: no depmod, and a stale one beside them."""
    image = tmp_path / "tree/arch" / kernel.arch / "boot/image"
    image.parent.mkdir(parents=True)
    shutil.copy(kernel.vmlinuz, image)
    tree = image.parents[3]
    shutil.copytree(kernel.folder / "modules", tree / "drivers")
    shutil.copy(kernel.folder / "config", tree / ".config")
    shutil.copy(tree / "drivers/modules.builtin", tree)
    (tmp_path / "own").mkdir()
    shutil.move(tree / "drivers/dummy.ko", tmp_path / "own")
    (tree / "modules.order").write_text("".join(
        f"drivers/{file.stem}.o\n" for file in tree.glob("drivers/*.ko") if file.stem != "brd"))
    script = f"{DISK_SCRIPT}; m=/.exotrace/bin/modprobe; $m dummy && ! $m brd && $m -r dummy"
    done = launching.run(kernel, "--exec", launching.busybox_command(kernel, script),
                         "--disk", launching.ext4_disk(tmp_path), "--modules", tmp_path / "own",
                         image=image)
    assert done.status == 0 and "from the disk" in done.stdout


@rig.on_kernels(long=rig.ALL)
def test_a_disk_is_mounted_without_a_root(kernel, tmp_path):
    done = launching.run(kernel, "--exec", launching.busybox_command(kernel, DISK_SCRIPT),
                         "--disk", launching.ext4_disk(tmp_path),
                         image=kernels.installed(kernel.name))
    assert done.status == 0 and "from the disk" in done.stdout


@pytest.mark.long
def test_modules_that_depmod_has_not_seen_are_read_once_and_drive_added_devices(kernel, tmp_path):
    script = "until [ -e /dev/nvme0n1 ]; do sleep 0.1; done; " + DISK_SCRIPT
    drive = f"if=none,id=d,format=raw,file={launching.ext4_disk(tmp_path)}"
    for is_first in True, False:
        done = launching.run(
            kernel, "--exec", launching.busybox_command(kernel, script.replace("vda", "nvme0n1")),
            image=kernels.installed(kernel.name, depmod=False), env={"XDG_CACHE_HOME": tmp_path},
            qemu=["-drive", drive, "-device", "nvme,drive=d,serial=1"])
        assert done.status == 0 and "from the disk" in done.stdout
        assert ("compressed modules" in done.stderr) == is_first


@pytest.mark.long
def test_without_9p_a_disk_is_still_mounted_and_other_modules_are_named(kernel, tmp_path):
    installed, = kernels.installed(kernel.name).parents[1].glob("usr/lib/modules/*")
    (tmp_path / "modules").mkdir()
    for name in "kernel", "modules.alias", "modules.softdep", "modules.builtin":
        (tmp_path / "modules" / name).symlink_to(installed / name)
    (tmp_path / "modules/modules.dep").write_text("".join(
        line for line in (installed / "modules.dep").open() if "/9p" not in line))
    script = f"{DISK_SCRIPT}; /.exotrace/bin/modprobe dummy"
    done = launching.run(kernel, "--exec", launching.busybox_command(kernel, script),
                         "--disk", launching.ext4_disk(tmp_path),
                         "--modules", "none", "--modules", tmp_path / "modules")
    assert done.status == 6 and "from the disk" in done.stdout
    assert "the module dummy is not in the guest: --copy" in done.stdout


@pytest.mark.long
def test_missing_modules_are_named(kernel, tmp_path):
    root = launching.busybox_root(kernel, tmp_path / "root")
    done = launching.run(kernel, "--root", root, "--exec", "sh -c true")
    assert done.status == 1 and "CONFIG_9P_FS" in done.stderr and "--modules DIR" in done.stderr
    done = launching.run(kernel, "--exec", launching.busybox_command(kernel, DISK_SCRIPT),
                         "--disk", launching.ext4_disk(tmp_path), "--modules", "none")
    assert done.status == 6 and "virtio_blk" in done.stderr and "fs-ext4" in done.stderr


def test_what_cannot_work_is_refused_before_the_boot(kernel, tmp_path):
    root = launching.busybox_root(kernel, tmp_path / "root")
    launching.write_script(root / "script", "#!/bin/bash\n")
    (tmp_path / "empty").mkdir()
    launching.compile_with_library(kernel, tmp_path)
    os.symlink("/usr/bin/env", root / "bin/escaping")
    foreign = rig.Kernel("x86_64-trixie")
    launching.busybox_root(foreign, tmp_path / "foreign")
    other = rig.Kernel("arm64-bookworm")
    for words, message in [
        ("--root none", "cannot open the --root folder 'none': No such file"),
        ("--root empty", "has no /bin/sh"),
        ("--root foreign", "'/bin/sh' is not built for arm64, as the kernel is: give a --root"),
        ("--root root --exec /script", "needs /bin/bash, which is not in --root root"),
        ("--root root --exec ./program", "needs /lib/ld-linux-aarch64.so.1, which is not in"),
        ("--root root --exec /bin/escaping", "is neither in --root root nor on the host"),
        ("--root root --share program", "cannot open the --share folder 'program': Not a dir"),
        ("--root root --share root", "would be the guest's whole root"),
        ("--root root --backend kvm", "our VMM cannot serve the folders"),
        ("--root root --console none", "needs --console stdio"),
        ("--share root", "--share needs --exec"),
        ("--root root --modules empty", "--modules empty holds no module"),
        ("--root root --modules missing", "--modules missing is no folder"),
        (f"--root root --modules {foreign.folder}/modules", "are not for arm64"),
        (f"--root root --modules {other.folder}/modules",
         f"are for Linux {other.release}, but the kernel is {kernel.release}"),
    ]:
        done = rig.run("--kernel", kernel.vmlinuz, *words.split(), cwd=tmp_path)
        assert done.status in (1, 2) and message in done.stderr, words

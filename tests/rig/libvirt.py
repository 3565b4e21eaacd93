"""A private libvirtd in session mode, and a guest with libvirt's default settings in it."""

import os
import re
import shutil
import subprocess
from xml.sax.saxutils import escape

from .guest import Guest
from .process import DEADLINE, Process, RigError, listens, short_folder, wait_until
from .qemu import MACHINES

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=KILL"]
DOMAIN = """<domain type='qemu'>
  <name>{name}</name> <memory unit='MiB'>512</memory> <vcpu>2</vcpu>
  <os>
    <type arch='{arch}' machine='{machine}'>hvm</type>
    <kernel>{folder}/vmlinuz</kernel> <initrd>{folder}/initrd</initrd> <cmdline>{append}</cmdline>
  </os>
  <features>{features}</features> <cpu><model>{cpu}</model></cpu>
  <devices>
    <serial type='unix'><source mode='bind' path='{folder}/console'/></serial>
    <controller type='usb' model='none'/> <memballoon model='none'/> {disk}
  </devices>
</domain>"""
DISK = "<disk><source file='{folder}/disk.img'/><target dev='vda' bus='virtio'/></disk>"


class Libvirtd(Process):
    """It runs as nobody when we are root, for whom libvirt has only the system's mode."""

    def __init__(self, arch, leases=False):
        self.folder = short_folder()
        self.uri = f"qemu+unix:///session?socket={self.folder}/libvirt/libvirt-sock"
        (self.folder / "libvirt").mkdir()
        (self.folder / "libvirt/qemu.conf").write_text(
            'stdio_handler = "file"\nmax_core = 0\n' + 'lock_manager = "lockd"\n' * leases)
        (self.folder / "libvirt/qemu-lockd.conf").write_text("auto_disk_leases = 1\n")
        if os.geteuid() == 0:
            for path in self.folder, self.folder / "libvirt":
                os.chown(path, 65534, 65534)
        homes = ["HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"]
        # libvirt probes every emulator on its PATH, which takes a second for each.
        (self.folder / "bin").mkdir()
        program = MACHINES[arch][0]
        (self.folder / "bin" / program).symlink_to(shutil.which(program))
        user = NOBODY if os.geteuid() == 0 else []
        env = dict.fromkeys(homes, self.folder)
        self.lockd = Process(*user, "/usr/sbin/virtlockd", env=env) if leases else None
        if leases:
            wait_until(lambda: listens(self.folder / "libvirt/virtlockd-sock"), "virtlockd")
        super().__init__(*user, shutil.which("env"), f"PATH={self.folder}/bin",
                         "/usr/sbin/libvirtd", env=env)
        wait_until(lambda: self.status is not None or
                   listens(self.folder / "libvirt/libvirt-sock"), "libvirtd's socket")

    def virsh(self, *arguments):
        done = subprocess.run(["virsh", "-q", "-c", self.uri, *map(str, arguments)], text=True,
                              capture_output=True, timeout=DEADLINE,
                              env={**os.environ, "LANG": "C"})
        if done.returncode:
            raise RigError(f"virsh {arguments}: {done.stderr}\n{self.report()}")
        return done.stdout.strip()

    def close(self):
        """libvirt gives its guests a new environment, so `family` does not find them."""
        if self.status is None:
            for name in self.virsh("list", "--name").split():
                self.virsh("destroy", name)
        super().close()
        if self.lockd:
            self.lockd.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class LibvirtGuest(Guest):
    """Boots to a shell. `daemon` is its Libvirtd, and `name` its domain's."""

    name = "web1"

    def __init__(self, kernel, start=True, leases=False):
        super().__init__(kernel, 0)
        self.daemon = Libvirtd(kernel.arch, leases)
        folder = self.daemon.folder
        _, machine, cpu, console = MACHINES[kernel.arch]
        # An old QEMU can crash an x86-64 boot on two CPUs, so the second starts afterwards.
        append = kernel.command_line("maxcpus=1", False)
        shutil.copyfile(kernel.vmlinuz, folder / "vmlinuz")
        shutil.copyfile(kernel.initrd, folder / "initrd")
        (folder / "disk.img").write_bytes(bytes(4096))
        (folder / "disk.img").chmod(0o666)
        (folder / "domain.xml").write_text(DOMAIN.format(
            name=self.name, arch=kernel.arch.replace("arm64", "aarch64"), cpu=cpu, folder=folder,
            machine=machine.split(",")[0], features="<acpi/>" if kernel.arch == "x86_64" else "",
            disk=DISK.format(folder=folder) if leases else "",
            append=escape(f"console={console} {append}")))
        try:
            self.daemon.virsh("define", folder / "domain.xml")
            if start:
                self.start()
        except RigError:
            self.close()
            raise

    def start(self):
        """Also after the domain has stopped."""
        self.virsh("start", "--paused")
        self.process = Process("socat", "-d", "-d", "-",
                               f"UNIX-CONNECT:{self.daemon.folder}/console")
        self.process.err.expect("starting data transfer")
        self.virsh("resume")
        self.wait_for_shell()
        self.out("echo 1 >/sys/devices/system/cpu/cpu1/online")

    def holds_lease(self):
        """With `leases`, virtlockd locks its disk. QEMU's own locks are of another kind."""
        inode = (self.daemon.folder / "disk.img").stat().st_ino
        with open("/proc/locks") as locks:
            return any(re.search(rf"POSIX +ADVISORY +WRITE +{self.daemon.lockd.pid} \S+:{inode} ",
                                 line) for line in locks)

    def virsh(self, command, *arguments):
        return self.daemon.virsh(command, self.name, *arguments)

    def close(self):
        self.daemon.close()
        super().close()

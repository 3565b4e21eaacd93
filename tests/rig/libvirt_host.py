"""An emulated Debian host with systemd, system libvirt and AppArmor, and one KVM domain there."""

import shlex

from .emulators import qemu10
from .process import DEADLINE
from .qemu import DebianSystem, PlainGuest

PATIENCE = 4 * DEADLINE
IMAGES = "/var/lib/libvirt/images"
DOMAIN = """<domain type='kvm'>
  <name>web-1</name> <memory unit='MiB'>256</memory> <vcpu>1</vcpu>
  <os>
    <type arch='x86_64' machine='pc'>hvm</type>
    <kernel>{images}/vmlinuz</kernel> <initrd>{images}/initrd</initrd>
    <cmdline>console=ttyS0 {append}</cmdline>
  </os>
  <features><acpi/></features>
  <devices>
    <serial type='pty'/> <controller type='usb' model='none'/> <memballoon model='none'/>
    {devices}
  </devices>
</domain>"""


class LibvirtHost(PlainGuest):
    """Its shell is in /root. The domain web-1 is defined, to boot `kernel` with these devices."""

    def __init__(self, kernel, devices=""):
        system = DebianSystem("debian-libvirt")
        super().__init__(system, disks=[f"{system.disk},snapshot=on"], cpu="EPYC", cpus=1,
                         memory="1536M", env=qemu10())
        self.put(f"{IMAGES}/vmlinuz", kernel.vmlinuz.read_bytes())
        self.put(f"{IMAGES}/initrd", kernel.initrd.read_bytes())
        self.put("/root/web-1.xml", DOMAIN.format(
            images=IMAGES, append=kernel.command_line("", False), devices=devices).encode())
        self.out("cd /root && virsh define web-1.xml", PATIENCE)

    def until(self, condition):
        self.out(f"until {condition}; do sleep 2; done", PATIENCE)

    def start_domain(self):
        """Descriptor 7 of the shell becomes the domain's console, whose output is in `console`."""
        self.out("virsh start web-1 --paused && exec 7<>$(virsh ttyconsole web-1); "
                 "stty raw -echo <&7; cat <&7 >console & virsh resume web-1", PATIENCE)
        self.until("grep -qs 'test guest ready' console")
        self.in_domain("grep -m1 ' ksys_readahead$' /proc/kallsyms")
        self._probe = self.out("grep -o '[0-9a-f]\\{16\\}' seen").strip()

    def in_domain(self, command):
        """Runs a command that must succeed. Its output is left in `seen`."""
        self.out(f": >seen; size=$(wc -c <console); echo {shlex.quote(command)}'; echo =$?=' >&7")
        self.until("tail -c +$size console >seen; grep -q '=[0-9]*[0-9]=' seen")
        self.out("grep -q =0= seen")

    def code(self):
        """The start of the domain's ksys_readahead, as its QEMU sees it."""
        return self.out(f"virsh qemu-monitor-command web-1 --hmp 'x /16xb 0x{self._probe}'")

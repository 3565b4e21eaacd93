"""A real x86-64 Debian system: systemd, its own initramfs, an ext4 root, and tracers to compare."""

import shlex
from pathlib import Path

from . import archive, cache

PACKAGES = ["systemd-sysv", "udev", "kmod", "procps", "linux-image-amd64", "initramfs-tools",
            "e2fsprogs"]
# What each disk has besides. The last is a host of guests, which AppArmor confines.
VARIANTS = {
    "debian": ["bpftrace", "trace-cmd", "rt-tests", "bpftool", "strace"],
    "debian-perf": ["linux-perf"],
    "debian-libvirt": ["apparmor", "dbus", "libvirt-daemon", "libvirt-daemon-driver-qemu",
                       "libvirt-daemon-log", "libvirt-clients", "qemu-system-x86", "libbpf1",
                       "libjson-c5", "libkdumpfile10", "libncursesw6", "libdw1t64"],
}

# The same greeting and shell as the test initramfs gives, in place of a login.
CONSOLE_UNIT = """[Unit]
Description=A shell on the console, for tests
After=multi-user.target

[Service]
Environment=TERM=dumb HOME=/root
ExecStart=/bin/sh -c 'echo test guest ready; exec /bin/sh -i'
StandardInput=tty
StandardOutput=tty
TTYPath=/dev/ttyS0

[Install]
WantedBy=multi-user.target
"""

CUSTOMIZE = """set -e
printf %s {unit} >"$1/etc/systemd/system/test-console.service"
chroot "$1" systemctl --quiet enable test-console.service
chroot "$1" systemctl --quiet mask serial-getty@ttyS0.service apt-daily.timer \\
    apt-daily-upgrade.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer
echo debian >"$1/etc/hostname"
"""

# Under fakeroot, so that files keep their owners when an ordinary user builds the disk.
MAKE_DISK = """set -e
mkdir root
tar -C root --exclude './dev/*' -xf root.tar
cp root/boot/vmlinuz-* vmlinuz
cp root/boot/initrd.img-* initrd
ls root/usr/lib/modules >release
mke2fs -q -t ext4 -d root disk.img 2G
rm -rf root root.tar
"""


def build(folder: Path, variant: str) -> None:
    cache.say("building a Debian root disk, which takes a few minutes")
    options = [f"--aptopt={line}" for line in archive.transport_options().splitlines()]
    cache.run("mmdebstrap", "--variant=apt", "--architectures=amd64", "--dpkgopt=force-unsafe-io",
              f"--include={','.join(PACKAGES + VARIANTS[variant])}", *options,
              f"--customize-hook={CUSTOMIZE.format(unit=shlex.quote(CONSOLE_UNIT))}",
              "trixie", folder / "root.tar", *archive.sources("trixie"))
    cache.run("fakeroot", "sh", "-c", MAKE_DISK, cwd=folder)


def ensure(variant: str = "debian") -> Path:
    """Returns the folder with disk.img and the system's vmlinuz, initrd and release."""
    folder = cache.root() / variant
    with cache.locked(folder):
        if not folder.exists():
            with cache.staged(folder) as new:
                build(new, variant)
    return folder

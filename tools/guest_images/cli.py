"""The command line of tools/guest-images."""

import argparse

from . import archive, bootdisk, bpf_tools, cache, emulator, initramfs, kernels, rootdisk, sysroot

DESCRIPTION = """Fetches from Debian's archive into EXOTRACE_CACHE (default ~/.cache/exotrace) and
prints where the result is. What is cached is not fetched again: delete it to get a newer version.
EXOTRACE_MIRROR overrides this machine's mirror."""


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="guest-images", description=DESCRIPTION)
    commands = top.add_subparsers(dest="command", required=True)
    kernel = commands.add_parser("kernel", help="kernels, each with its test initramfs")
    kernel.add_argument("names", nargs="*", metavar="ARCH-SUITE[+FLAVOUR]", default=kernels.STOCK,
                        help="such as x86_64-trixie or arm64-trixie+16k (default: the stock eight)")
    disk = commands.add_parser("disk", help="a qcow2 image on which GRUB boots such a kernel")
    disk.add_argument("name", metavar="ARCH-SUITE[+FLAVOUR]")
    disk.add_argument("layout", choices=bootdisk.LAYOUTS)
    commands.add_parser("qemu10", help="QEMU 10, as a folder to put at the front of PATH")
    commands.add_parser("debian", help="an x86-64 Debian root disk, its kernel and its initramfs")
    commands.add_parser("debian-libvirt", help="the same with libvirt, QEMU and AppArmor")
    tools = commands.add_parser("bpf-tools", help="bpftrace and libbpf-tools, in bin/ and scripts/")
    tools.add_argument("suite", choices=bpf_tools.SUITES)
    libraries = commands.add_parser("sysroot", help="the libraries that a cross build links")
    libraries.add_argument("arch", choices=archive.DEBIAN_ARCH)
    return top


def main() -> int:
    arguments = parser().parse_args()
    try:
        if arguments.command == "kernel":
            for name in arguments.names:
                print(initramfs.ensure(name).parent, flush=True)
        elif arguments.command == "disk":
            print(bootdisk.ensure(arguments.name, arguments.layout))
        elif arguments.command == "sysroot":
            print(sysroot.ensure(arguments.arch))
        elif arguments.command == "bpf-tools":
            print(bpf_tools.ensure(arguments.suite))
        elif arguments.command == "qemu10":
            print(emulator.ensure())
        else:
            print(rootdisk.ensure(arguments.command))
    except (cache.Failure, OSError) as failure:
        cache.say(str(failure))
        return 1
    return 0

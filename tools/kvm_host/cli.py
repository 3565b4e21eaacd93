"""The command line of tools/kvm-host."""

import argparse
import contextlib
import fcntl
import itertools
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Iterator, List

from guest_images import archive, cache, initramfs

from . import emulated

DESCRIPTION = """Builds the programs for that CPU and runs COMMAND on a host with real KVM: this
machine if it is one and you are root, otherwise an emulated one. The command has the programs and
busybox on its PATH, and copies of the FILEs in its working folder. Its input, output and exit
status are passed on. The status is 125 if the host itself fails."""
OWN_FAILURE = 125
OWN_ARCH = platform.machine().replace("aarch64", "arm64")
BUILD = os.environ.get("EXOTRACE_BUILD", "build")


def parse(words: List[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="kvm-host", description=DESCRIPTION, allow_abbrev=False,
        usage="kvm-host [OPTION...] arm64|riscv64|x86_64 [FILE...] -- COMMAND...")
    parser.add_argument("arch", choices=archive.DEBIAN_ARCH)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", default=[])
    parser.add_argument("--share", action="append", default=[], metavar="FOLDER",
                        type=lambda text: Path(text).absolute(),
                        help="make it readable and writable there, under the same path")
    parser.add_argument("--no-build", action="store_true", help="use the programs as they are")
    parser.add_argument("--cpus", type=int, default=2, help="of an emulated host (default: 2)")
    parser.add_argument("--memory", default="4G", help="of an emulated host (default: 4G)")
    parser.add_argument("--qmp", metavar="SOCKET", type=Path,
                        help="of an emulated host, through which vmm can look at it")
    choices = parser.add_argument_group("options that ask for an emulated host")
    choices.add_argument("--kernel", metavar="ARCH-SUITE", help="default: trixie's")
    choices.add_argument("--cpu", metavar="MODEL", help="QEMU's name for it")
    choices.add_argument("--gic", type=int, choices=(2, 3), help="on arm64 (default: 3)")
    choices.add_argument("--icount", action="store_true",
                         help="one CPU, on which a nanosecond is one instruction")
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_intermixed_args(words[:split])
    options.command = words[split + 1:]
    if not options.command:
        parser.error("a command must follow --")
    if options.kernel and not options.kernel.startswith(f"{options.arch}-"):
        parser.error(f"{options.kernel} is not a kernel for {options.arch}")
    if len({file.name for file in options.files}) < len(options.files):
        parser.error("two of the files have the same name")
    for path in options.files + options.share:
        if not path.exists():
            parser.error(f"{path} does not exist")
    return options


def has_kvm_for(arch: str) -> bool:
    """A /dev/kvm without VMX or SVM behind it cannot run a stock kernel."""
    if arch != OWN_ARCH or os.geteuid() != 0 or not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    return arch != "x86_64" or bool(re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text()))


def build(arch: str) -> None:
    with cache.locked(cache.CHECKOUT / BUILD / f"cross-{arch}"):
        cache.run("make", "-s", f"-j{len(os.sched_getaffinity(0))}", f"BUILD={BUILD}",
                  f"cross-{arch}", cwd=cache.CHECKOUT, env={"MAKEFLAGS": ""})


@contextlib.contextmanager
def job_folder() -> Iterator[Path]:
    """The first that no other run holds. What a killed run has left in it is removed."""
    (cache.root() / "jobs").mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        name = cache.root() / "jobs" / str(number)
        with open(name, "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            with cache.scratch(name) as folder:
                yield folder
            return


def prepare(options: argparse.Namespace, job: Path) -> None:
    built = cache.CHECKOUT / BUILD / ("" if options.arch == OWN_ARCH else f"cross/{options.arch}")
    (job / "files/bin").mkdir(parents=True)
    for program in [*built.glob("*"), *built.glob("rig/*")]:
        if program.is_file() and os.access(program, os.X_OK):
            shutil.copy(program, job / "files/bin")
    (job / "files/work").mkdir()
    if options.files:
        cache.run("cp", "-RL", "--preserve=mode", "--reflink=auto", "-t", job / "files/work",
                  "--", *options.files)


def run_directly(options: argparse.Namespace, job: Path) -> int:
    """The command gets a network of its own, so that its taps touch nothing of this machine's."""
    (job / "busybox").mkdir()
    cache.run(initramfs.busybox(options.arch), "--install", "-s", job / "busybox")
    status = subprocess.call(
        ["unshare", "--net", "env", f"PATH={job}/files/bin:{job}/busybox", *options.command],
        cwd=job / "files/work")
    return status if status >= 0 else 128 - status


def main() -> int:
    options = parse(sys.argv[1:])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, frame: sys.exit(128 + caught))
    try:
        if not options.no_build:
            build(options.arch)
        with job_folder() as job:
            prepare(options, job)
            special = options.kernel or options.cpu or options.gic or options.icount
            run = run_directly if has_kvm_for(options.arch) and not special else emulated.run
            return run(options, job)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (cache.Failure, OSError) as failure:
        print(f"kvm-host: {failure}", file=sys.stderr)
        return OWN_FAILURE

"""The kernels that tests boot, fetched on first use."""

import functools

import pytest

from guest_images import built_kernels, initramfs, kernels

ALL = kernels.STOCK
# Bookworm's x86-64 kernel is not among them, since it takes twice as long to boot: it is in xz.
ONE_PER_CPU = ["arm64-trixie", "riscv64-trixie-backports", "x86_64-trixie"]
# Every other flavour that Debian has for these CPUs, Linux 5.10, and a hardened build.
FLAVOURS = [
    "x86_64-bullseye", "arm64-bullseye", "arm64-trixie+clang",
    "arm64-trixie+16k", "arm64-trixie-backports+16k",
    *(f"{arch}-{suite}+{flavour}" for arch in ("arm64", "x86_64")
      for suite in ("bookworm", "trixie", "trixie-backports") for flavour in ("cloud", "rt"))]
# As a developer builds it: KASAN, lockdep, and DWARF without BTF.
DEVELOPERS_KERNEL = "x86_64-trixie+kasan"
# They take a tenth of an emulated boot, for random numbers and keys that no test uses.
SLOW_INITCALLS = "jent_mod_init,init_encrypted,crypto_algapi_init"


class Kernel:
    """A kernel by its name for tools/guest-images: ARCH-SUITE[+FLAVOUR]."""

    used = {}  # by this process: the release of each name
    disk = None  # it has no root but its initramfs

    def __init__(self, name):
        self.name = name
        self.arch, self.suite, self.flavour = kernels.parse(name)
        self.initrd = initramfs.ensure(name)
        self.folder = self.initrd.parent
        self.vmlinuz = self.folder / "vmlinuz"
        self.release = (self.folder / "release").read_text().strip()
        self.used[name] = self.release

    @functools.cached_property
    def config(self):
        """The options that are set, as in {"CONFIG_FTRACE": "y"}."""
        lines = (self.folder / "config").read_text().splitlines()
        return dict(line.split("=", 1) for line in lines if line.startswith("CONFIG_"))

    @property
    def tree(self):
        """Of DEVELOPERS_KERNEL: the folder in which it was built."""
        return self.folder / "build"

    @functools.cached_property
    def planted(self):
        """Of DEVELOPERS_KERNEL: the module of tests/planted, built outside its tree."""
        return built_kernels.planted_module(self.tree)

    def command_line(self, append, kpti):
        """Warnings reach the console. KPTI makes an emulated arm64 system call 7 times slower.

        The clock watchdog of x86-64 7.x can hang a boot, as docs/guests.md says. The ciphers'
        self-tests take a fifth of one. A guest that logs its initcalls runs them all, and so does
        one in which skipping one would keep a module from loading.
        """
        for_cpu = {"arm64": f"kpti={int(kpti)} ", "x86_64": "tsc=nowatchdog "}.get(self.arch, "")
        runs_all = "initcall_debug" in append or self.config.get("CONFIG_CRYPTO_ALGAPI") == "m"
        skip = "" if runs_all else f"initcall_blacklist={SLOW_INITCALLS} "
        return f"loglevel=5 cryptomgr.notests {skip}{for_cpu}{append}".strip()

    def __repr__(self):
        return self.name


def planted_line(word):
    """The number of the line of tests/planted/planted.c with the comment "planted: WORD"."""
    lines = (built_kernels.PLANTED / "planted.c").read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if f"/* planted: {word} */" in line]
    return number


def on_kernels(*names, long=()):
    """Runs a test once for each `kernel`; for those that are only in `long`, in the long suite."""
    slow = [pytest.param(name, marks=pytest.mark.long) for name in long if name not in names]
    return pytest.mark.parametrize("kernel", [*names, *slow], indirect=True, scope="module")


all_kernels = on_kernels(*ALL)
each_cpu = on_kernels(*ONE_PER_CPU, long=["x86_64-bookworm"])

"""Small kernels built from Debian's source, with options that its own kernels lack."""

import hashlib
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from . import archive, cache


class Flavour(NamedTuple):
    arch: str
    toolchain: str  # for make
    image: str
    options: Path
    keeps_tree: bool = False


FLAVOURS = {
    "clang": Flavour("arm64", "LLVM=-19", "arch/arm64/boot/Image",
                     Path(__file__).with_name("clang_kernel.config")),
    "kasan": Flavour("x86_64", "CROSS_COMPILE=x86_64-linux-gnu-", "arch/x86/boot/bzImage",
                     Path(__file__).with_name("kasan_kernel.config"), keeps_tree=True),
}
# Tests trace ksys_readahead(), which the compiler may inline into its only caller.
KEEP_PROBE = "CFLAGS_readahead.o=-fno-inline-functions"
# Of a tree that is kept: what goes, and what stays even where nothing was compiled.
INTERMEDIATE = re.compile(r".*\.[oa]|\..*\.cmd|\.tmp_.*")
FOR_MODULES = ("include/", "scripts/", "arch/x86/", "tools/objtool/")
PLANTED = cache.CHECKOUT / "tests/planted"


def unpack_source(source: archive.Archive, work: Path) -> Path:
    versions = [name for name in source.names("linux-source-") if name[-1].isdigit()]
    archive.unpack(source.download(versions[-1:], work), work)
    cache.run("tar", "--extract", "--file", work / f"usr/src/{versions[-1]}.tar.xz", cwd=work)
    return work / versions[-1]


def make(flavour: Flavour, tree: Path, *arguments: str) -> str:
    jobs = os.environ.get("JOBS") or len(os.sched_getaffinity(0))
    return cache.run("make", "--silent", f"--jobs={jobs}", f"ARCH={flavour.arch}",
                     flavour.toolchain, KEEP_PROBE, *arguments, cwd=tree, env={"MAKEFLAGS": ""})


def configure(flavour: Flavour, tree: Path) -> None:
    """Kconfig drops an option whose dependencies are not met, and says nothing."""
    make(flavour, tree, f"KCONFIG_ALLCONFIG={flavour.options}", "allnoconfig")
    wanted = {line for line in flavour.options.read_text().splitlines()
              if line.startswith("CONFIG_")}
    dropped = wanted - set((tree / ".config").read_text().splitlines())
    if dropped:
        raise cache.Failure(f"{tree.name} cannot be built with {', '.join(sorted(dropped))}")


def package(flavour: Flavour, tree: Path, release: str, root: Path, folder: Path) -> None:
    make(flavour, tree, f"INSTALL_MOD_PATH={root}", "INSTALL_MOD_STRIP=1", "DEPMOD=true",
         "modules_install")
    (root / "boot").mkdir()
    shutil.copy(tree / flavour.image, root / f"boot/vmlinuz-{release}")
    shutil.copy(tree / ".config", root / f"boot/config-{release}")
    (root / "DEBIAN").mkdir(mode=0o755)
    (root / "DEBIAN/control").write_text(
        "Package: linux-image\nVersion: 1\nArchitecture: all\nDescription: a test kernel\n")
    cache.run("dpkg-deb", "--build", root, folder / "linux-image.deb")


def keep_tree(tree: Path, to: Path) -> None:
    """Without its objects and unused sources, but good for building modules and for Kconfig."""
    for folder, _, names in os.walk(tree):
        place = Path(folder).relative_to(tree)
        is_used = f"{place}/".startswith(FOR_MODULES) or any(name.endswith(".o") for name in names)
        for name in names:
            if name.startswith("Kconfig") or (is_used and not INTERMEDIATE.fullmatch(name)):
                (to / place).mkdir(parents=True, exist_ok=True)
                shutil.copy2(tree / place / name, to / place / name, follow_symlinks=False)


def planted_module(tree: Path) -> Path:
    """Builds tests/planted outside a kept tree, once for each state of its source."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(PLANTED.iterdir())))
    folder = tree.with_name(f"planted-{digest.hexdigest()[:12]}")
    with cache.locked(folder):
        if not (folder / "done").exists():
            shutil.copytree(PLANTED, folder, copy_function=shutil.copy, dirs_exist_ok=True)
            make(FLAVOURS["kasan"], tree, f"M={folder}", "modules")
            (folder / "done").touch()
    return folder / "planted.ko"


def build(arch: str, suite: str, name: str, folder: Path) -> str:
    """Leaves a package in `folder`, as if it had been fetched, and returns its release."""
    flavour = FLAVOURS[name]
    if arch != flavour.arch:
        raise cache.Failure(f"the flavour {name} exists only for {flavour.arch}")
    cache.say(f"building a kernel from {suite}'s linux-source; this takes several minutes")
    with cache.scratch(folder) as work:
        tree = unpack_source(archive.Archive(arch, suite), work)
        configure(flavour, tree)
        make(flavour, tree, Path(flavour.image).name, "modules")
        release = make(flavour, tree, "kernelrelease").strip()
        folder.mkdir()
        package(flavour, tree, release, work / "root", folder)
        if flavour.keeps_tree:
            keep_tree(tree, folder.with_name("build"))
    return release

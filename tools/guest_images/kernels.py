"""Stock kernels, named ARCH-SUITE or ARCH-SUITE+FLAVOUR."""

import lzma
import re
import shutil
from pathlib import Path
from typing import Dict, List, NamedTuple, Set

from . import archive, built_kernels, cache

STOCK = [f"{arch}-{suite}" for arch in archive.DEBIAN_ARCH
         for suite in ("bookworm", "trixie", "trixie-backports")
         if (arch, suite) != ("riscv64", "bookworm")]

# Those that a kernel has built in, or lacks, are passed over. ext4 asks for crc32c at run time.
MODULES = ["virtio_mmio", "virtio_pci", "virtio_blk", "virtio_net", "virtio_rng", "virtio_console",
           "virtio_balloon", "ext4", "crc32c_generic", "dummy", "brd", "loop"]


class Name(NamedTuple):
    arch: str
    suite: str
    flavour: str


def parse(name: str) -> Name:
    match = re.fullmatch(r"(arm64|riscv64|x86_64)-([a-z][a-z-]*)(?:\+([a-z0-9-]+))?", name)
    if not match:
        raise cache.Failure(f"'{name}' is not a kernel name: use ARCH-SUITE[+FLAVOUR], with ARCH "
                            "one of arm64, riscv64, x86_64, as in arm64-trixie+cloud")
    return Name(match[1], match[2], match[3] or "")


def candidates(source: archive.Archive, name: Name) -> List[str]:
    """The flavour's image packages, newest first."""
    arch = archive.DEBIAN_ARCH[name.arch]
    # Debian puts some flavours before the CPU (cloud-arm64) and some after it (arm64-16k).
    suffix = f"(?:{name.flavour}-{arch}|{arch}-{name.flavour})" if name.flavour else arch
    pattern = re.compile(rf"linux-image-\d[^-]*(?:-\d[^-]*)?-{suffix}")
    found = [package for package in source.names("linux-image-") if pattern.fullmatch(package)]
    return sorted(found, key=lambda text: [int(n) for n in re.findall(r"\d+", text)], reverse=True)


def download(name: Name, folder: Path) -> str:
    """Fetches the newest version that the mirror really has, and returns its release."""
    if name.flavour in built_kernels.FLAVOURS:
        return built_kernels.build(name.arch, name.suite, name.flavour, folder)
    source = archive.Archive(name.arch, name.suite)
    problem = "the archive lists none"
    for image in candidates(source, name):
        release = image.removeprefix("linux-image-")
        # From Linux 7 on, the image package is empty and depends on the parts.
        parts = [part for part in source.dependencies(image) if part.endswith(release)]
        cache.say(f"fetching {image}")
        try:
            source.download([image, *parts], folder)
            return release
        except cache.Failure as failure:
            problem = str(failure)
            cache.say(f"{image} is listed but cannot be fetched; trying the version before it")
            shutil.rmtree(folder)
    raise cache.Failure(f"no {name.flavour or 'standard'} kernel for {name.arch} in "
                        f"{name.suite}: {problem}")


def find_file(tree: Path, stem: str, release: str) -> Path:
    for path in (tree / "boot" / f"{stem}-{release}", tree / "usr/lib/modules" / release / stem):
        if path.is_file() and not path.is_symlink():
            return path
    raise cache.Failure(f"the packages of {release} hold no {stem}")


def copy_modules(tree: Path, folder: Path, names: List[str]) -> None:
    """Copies these modules and what they need, uncompressed."""
    available: Dict[str, Path] = {
        path.name.split(".")[0].replace("-", "_"): path for path in tree.rglob("*.ko*")}
    wanted = list(names)
    done: Set[str] = set()
    folder.mkdir()
    while wanted:
        module = wanted.pop().replace("-", "_")
        if module in done or module not in available:
            continue
        done.add(module)
        data = available[module].read_bytes()
        if available[module].suffix == ".xz":
            data = lzma.decompress(data)
        (folder / f"{module}.ko").write_bytes(data)
        needs = re.search(rb"\0depends=([^\0]*)", data)
        wanted += needs[1].decode().split(",") if needs else []
    for listing in tree.rglob("modules.builtin"):
        shutil.copy(listing, folder)


def install(folder: Path) -> None:
    """Takes the image, the configuration and the modules out of the fetched packages."""
    release = (folder / "release").read_text().strip()
    with cache.scratch(folder / "tree") as tree:
        archive.unpack(sorted((folder / "packages").glob("*.deb")), tree)
        image = "vmlinux" if (tree / "boot" / f"vmlinux-{release}").is_file() else "vmlinuz"
        find_file(tree, image, release).rename(folder / "vmlinuz")
        find_file(tree, "config", release).rename(folder / "config")
        shutil.rmtree(folder / "modules", ignore_errors=True)
        copy_modules(tree, folder / "modules", MODULES)
    (folder / "modules/wanted").write_text(" ".join(MODULES))


def ensure(name: str) -> Path:
    """Returns the folder with the kernel's vmlinuz, config, release and modules/."""
    parsed = parse(name)
    folder = cache.root() / "kernels" / name
    with cache.locked(folder):
        if not (folder / "release").exists():
            with cache.staged(folder) as new:
                (new / "release").write_text(download(parsed, new / "packages") + "\n")
        wanted = folder / "modules/wanted"
        if not wanted.exists() or wanted.read_text() != " ".join(MODULES):
            install(folder)
    return folder


def installed(name: str, depmod: bool = True) -> Path:
    """Returns the kernel's image in boot/ of a tree that has all its modules, as Debian ships."""
    source = ensure(name)
    release = (source / "release").read_text().strip()
    folder = cache.root() / "installed" / f"{name}-{release}{'' if depmod else '-unlisted'}"
    with cache.locked(folder):
        if not folder.exists():
            with cache.staged(folder) as new:
                archive.unpack(sorted((source / "packages").glob("*.deb")), new)
                (new / "boot").mkdir(exist_ok=True)
                shutil.copy(source / "vmlinuz", new / "boot/vmlinuz")
                base = new / "usr" if (new / "usr/lib/modules").exists() else new
                if depmod:
                    cache.run("depmod", "--basedir", base, release)
    return folder / "boot/vmlinuz"

"""One Debian release's bpftrace and libbpf-tools, so that they run from the cache on any other."""

from pathlib import Path
from typing import Iterator

from . import archive, cache, emulator

SUITES = ["bookworm", "trixie"]
PACKAGES = ["bpftrace", "libbpf-tools"]


def is_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"


def programs(tree: Path) -> Iterator[Path]:
    return (path for folder in ("usr/bin", "usr/sbin") for path in (tree / folder).iterdir())


def bind_to_libraries(new: Path, folder: Path) -> None:
    """A wrapper would make /proc/self/exe the loader, and bpftrace looks for symbols there."""
    libraries = sorted((new / "root").glob("**/lib/*-linux-gnu"))
    loader = next(path for place in libraries for path in place.glob("ld-linux*"))
    search = ":".join(str(folder / place.relative_to(new)) for place in libraries)
    for program in filter(is_elf, (new / "bin").iterdir()):
        cache.run("patchelf", "--set-interpreter", folder / loader.relative_to(new), program)
        cache.run("patchelf", "--force-rpath", "--set-rpath", search, program)
    # A library with a search path of its own would get the host's libraries.
    for library in filter(is_elf, (path for place in libraries for path in place.glob("*.so*"))):
        if cache.run("patchelf", "--print-rpath", library).strip():
            cache.run("patchelf", "--remove-rpath", library)


def fetch(suite: str, new: Path) -> None:
    source = archive.Archive(emulator.OWN_ARCH, suite)
    with cache.scratch(new / "packages") as packages:
        files = source.download(source.closure(PACKAGES), packages)
        own = [file for file in files if file.name.split("_")[0] in PACKAGES]
        archive.unpack([file for file in files if file not in own], new / "root")
        archive.unpack(own, packages / "own")
        for name in ("bin", "scripts"):
            (new / name).mkdir()
        for path in list(programs(packages / "own")):
            # Only some releases have this ending, and tests want one name for a tool.
            name = path.name.removesuffix("-libbpf")
            path.rename(new / ("scripts" if path.suffix == ".bt" else "bin") / name)


def ensure(suite: str) -> Path:
    """Returns a folder with bin/, for the front of PATH, and bpftrace's scripts in scripts/."""
    folder = cache.root() / f"bpf-tools-{suite}"
    with cache.locked(folder):
        # The programs name their loader by its whole path, so a cache that has moved is no use.
        if not (folder / "place").exists() or (folder / "place").read_text() != str(folder):
            cache.say(f"fetching the BPF tools of {suite}")
            with cache.staged(folder) as new:
                fetch(suite, new)
                bind_to_libraries(new, folder)
                (new / "place").write_text(str(folder))
    return folder

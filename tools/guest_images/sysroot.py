"""Debian's libraries and headers for one CPU: for cross builds, and an emulated host's /usr."""

import hashlib
from pathlib import Path

from . import archive, cache

PACKAGES = ["libatomic1", "libc6-dev", "libbpf-dev", "libcmocka-dev", "libfdt-dev",
            "libkdumpfile-dev", "libncurses-dev", "libdw-dev", "libbz2-dev", "liblz4-dev",
            "liblzo2-dev", "pahole",
            "libjson-c-dev", "liblzma-dev", "libseccomp-dev", "libzstd-dev", "zlib1g-dev"]


def ensure(arch: str) -> Path:
    digest = hashlib.sha256(" ".join(PACKAGES).encode()).hexdigest()[:12]
    folder = cache.root() / "sysroots" / f"{arch}-{digest}"
    with cache.locked(folder):
        if not folder.exists():
            cache.say(f"fetching Debian's {arch} libraries")
            source = archive.Archive(arch, "trixie")
            with cache.staged(folder) as new, cache.scratch(new / "packages") as packages:
                archive.unpack(source.download(source.closure(PACKAGES), packages), new)
                for name in ("lib", "lib64"):
                    (new / name).symlink_to(f"usr/{name}")
    return folder

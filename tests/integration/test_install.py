"""What is installed from a clone or from the package works alone, for an ordinary user."""

import os
import re
import shutil
import subprocess

import pytest

import rig
from rig import process

AS_USER = [] if os.getuid() else ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
BUILD_DEADLINE = 4 * rig.DEADLINE


def output_of(*command, **environment):
    """A make above this one must not pass on its flags."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    done = subprocess.run([str(word) for word in command], env={**inherited, **environment},
                          text=True, capture_output=True, timeout=BUILD_DEADLINE)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def clone_of_the_tree(folder):
    """Through a repository of its own, so that changes count before they are committed."""
    origin, clone = folder / "origin", folder / "clone"
    shutil.copytree(rig.CHECKOUT, origin, ignore=shutil.ignore_patterns(".git", "build", "tests"))
    git = "git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@localhost"
    for arguments in ["init"], ["add", "."], ["commit", "-m", "Copy"]:
        output_of(*git, *arguments)
    output_of("git", "clone", f"file://{origin}", clone)
    shutil.rmtree(origin)
    return clone


def reuse_objects(clone):
    """Each is copied after what it is made of, and so is up to date."""
    for part in "guest", "init", "obj":
        shutil.copytree(rig.BUILD / part, clone / "build" / part, copy_function=shutil.copyfile,
                        ignore=shutil.ignore_patterns("tests"))


@pytest.fixture(scope="module", params=["built", pytest.param("afresh", marks=pytest.mark.long)])
def installed(request):
    """A folder with `prefix` from make install, the package, and `unpacked` from that."""
    folder = process.short_folder()
    folder.chmod(0o755)
    clone = clone_of_the_tree(folder)
    if request.param == "built":
        reuse_objects(clone)
    make = "make", "-C", clone, "CFLAGS=-O0"
    output_of(*make, "install", f"PREFIX={folder}/prefix")
    (folder / "prefix/etc/exotrace/default.conf").write_text("--trace mine\n")
    output_of(*make, "install", f"PREFIX={folder}/prefix")
    output_of(*make, "install", f"DESTDIR={folder}/removed again")
    output_of(*make, "uninstall", f"DESTDIR={folder}/removed again")
    output_of(*make, "deb")
    [package] = clone.glob("build/exotrace_*.deb")
    package.rename(folder / "exotrace.deb")
    shutil.rmtree(clone)
    output_of("dpkg-deb", "--extract", folder / "exotrace.deb", folder / "unpacked")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("prefix", ["prefix", "unpacked/usr"])
def test_it_traces_with_the_checkout_gone(installed, kernel, prefix):
    home = installed / f"home-{prefix[0]}"
    home.mkdir()
    home.chmod(0o777)
    for name, file in ("vmlinuz", kernel.vmlinuz), ("initrd", kernel.initrd):
        (home / name).write_bytes(file.read_bytes())
        (home / name).chmod(0o644)
    with rig.Process(*AS_USER, installed / prefix / "bin/vmm", "--kernel", "vmlinuz", "--initrd",
                     "initrd", "--append", kernel.command_line("", False), "--trace", "vfs_*",
                     "--limit", "20", "-o", "out.jsonl", cwd=home, env={"HOME": home}) as vmm:
        assert vmm.wait() == 0
    entries = rig.of_type(rig.read_jsonl(home / "out.jsonl"), "entry")
    assert len(entries) == 20 and all(entry["fn"].startswith("vfs_") for entry in entries)
    assert (home / "out.jsonl").stat().st_uid != 0


def test_the_package_names_what_it_needs(installed):
    package = installed / "exotrace.deb"
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ("libbpf1", "libjson-c5", "libc6", "qemu-system-"))
    assert "Inst exotrace" in output_of("apt-get", "--simulate", "--no-install-recommends",
                                        "install", package)
    version = output_of("dpkg-deb", "--field", package, "Version")
    for program in "vmm", "vmmctl":
        assert output_of(installed / "unpacked/usr/bin" / program, "--version").endswith(version)


def test_the_service_is_installed_and_its_tracers_are_the_owners(installed):
    for prefix, seen_as, etc in ((installed / "prefix", installed / "prefix", installed / "prefix"),
                                 (installed / "unpacked/usr", "/usr", "")):
        unit = (prefix / "lib/systemd/system/exotrace@.service").read_text()
        assert f"ExecStart={seen_as}/lib/exotrace/service " in unit
        assert f"={etc}/etc/exotrace\n" in unit
        assert os.access(prefix / "lib/exotrace/service", os.X_OK)
    assert (installed / "prefix/etc/exotrace/default.conf").read_text() == "--trace mine\n"
    assert output_of("dpkg-deb", "--info", installed / "exotrace.deb", "conffiles").split() == [
        "/etc/exotrace/default.conf"]


def test_uninstall_leaves_no_file(installed):
    left = list((installed / "removed again").rglob("*"))
    assert left and all(path.is_dir() for path in left)


def test_pkg_config_finds_the_header_and_the_schema(installed, tmp_path):
    def ask(question):
        return output_of("pkg-config", question, "exotrace",
                         PKG_CONFIG_PATH=f"{installed}/prefix/lib/pkgconfig").split()

    source = tmp_path / "handler.c"
    source.write_text("#include <exotrace.h>\n")
    output_of("cc", "-Wall", "-Werror", "-fsyntax-only", *ask("--cflags"), source)
    assert os.path.isfile(*ask("--variable=schema"))


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))


def complete(installed, program, *words):
    script = ('source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
              '_exotrace "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"')
    return output_of("bash", "-c", script,
                     installed / "prefix/share/bash-completion/completions" / program,
                     installed / "prefix/bin" / program, *words).split()


@pytest.mark.parametrize("program, table", [("vmm", "vmm/run/options_parse.c"),
                                            ("vmmctl", "tools/vmmctl/command.c")])
def test_help_manual_and_completion_know_every_flag(installed, program, table):
    own, of_tracers = (set(re.findall(r'"(--[a-z-]+)"', (rig.CHECKOUT / source).read_text()))
                       for source in (table, "proto/spec.c"))
    text = output_of(installed / "prefix/bin" / program, "--help")
    assert flags_in(text) == own | of_tracers == set(complete(installed, program, "--"))
    assert len(text.splitlines()) <= 60 and max(map(len, text.splitlines())) <= 80
    manual = output_of("man", "-M", installed / "prefix/share/man", program, MANWIDTH="1000")
    assert flags_in(manual) >= (own | of_tracers if program == "vmm" else own)


def test_completion_offers_choices_and_commands(installed):
    assert complete(installed, "vmm", "--fail-on", "") == ["warn", "oops"]
    assert complete(installed, "vmm", "--backend", "=", "k") == ["kvm"]
    assert complete(installed, "vmm", "--ret", "--sho") == ["--show"]
    assert complete(installed, "vmmctl", "--json", "st") == ["status", "stacks"]
    assert len(complete(installed, "vmmctl", "")) == 18

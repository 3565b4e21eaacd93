"""Debuginfo for a stock kernel, made up: sources of our own, linked to the guest's addresses.

test_developer.py has the real thing.
"""

import contextlib
import http.server
import lzma
import os
import re
import shutil
import signal
import threading

import pytest

import rig
from rig import elves, images, schema

SOURCE = """
#define EBADF 9
static inline __attribute__((always_inline)) void inner(void)
{
    asm volatile(".rept %d; nop; .endr"); /* inner */
}

static inline __attribute__((always_inline)) void middle(void)
{
    inner(); /* middle */
}

void __arm64_sys_readahead(void)
{
    middle(); /* outer */
}

long ksys_readahead(int descriptor, long long place, unsigned long amount)
{
    /* Neither this -EBADF, */
    if (place == -EBADF || sizeof("nor this } -EBADF") == amount)
        return 1;
    if (descriptor < 0)
        return -EBADF; /* born */
    return 0;
}

long neighbour(int descriptor, long long place)
{
    return ksys_readahead(descriptor, place, 1) ? -EBADF : 5; /* inlined */
}
"""
MODULE = """
void dummy_setup(void)
{
    asm volatile(".rept 512; nop; .endr"); /* setup */
}

__attribute__((section(".init.text"))) void dummy_init_module(void)
{
    asm volatile(".rept 512; nop; .endr"); /* init */
}
"""
OTHER_ID = "12" * 20


def line(word, function, source=SOURCE, file="mm/made_up.c"):
    return {"file": file, "line": elves.line_of(source, word), "fn": function}


CALLER = [line("inner", "inner"), line("middle", "middle"), line("outer", "__arm64_sys_readahead")]


@pytest.fixture(scope="module")
def make(shared_guest):
    """Makes a vmlinux in a folder."""
    listed = shared_guest.out("grep -A1 -E ' (_stext|ksys_readahead|__arm64_sys_readahead)$' "
                              "/proc/kallsyms")
    symbols = [(int(words[0], 16), words[2]) for words in map(str.split, listed.splitlines())
               if len(words) == 3]
    at = {name: address for address, name in symbols}
    offsets = {name: at[name] - at["_stext"]
               for name in ("ksys_readahead", "__arm64_sys_readahead")}
    size = min(address for address, _ in symbols if address > at["__arm64_sys_readahead"]) \
        - at["__arm64_sys_readahead"]

    def vmlinux(tree, build_id=None, more="", **options):
        return elves.made_up_vmlinux(shared_guest.kernel, tree, SOURCE % (size // 4 - 1) + more,
                                     offsets, build_id or vmlinux.build_id, **options)
    vmlinux.build_id, vmlinux.size = elves.build_id_of(shared_guest), size
    return vmlinux


@pytest.fixture(scope="module")
def vmlinux(make, tmp_path_factory):
    return make(tmp_path_factory.mktemp("tree"))


def trace(guest, *flags, command="workload calls --count 1 --cpu 0", **options):
    """The events, the text and vmm's messages."""
    text = guest.folder / "debuginfo.txt"
    with guest.attach("-o", text, *flags, **options) as vmm:
        guest.out(command)
        events = vmm.finish()
    schema.check_lines(events)
    return events, text.read_text(), vmm.stderr


def caller_source(guest, *flags, **options):
    events, _, messages = trace(guest, *flags, "--trace", "ksys_readahead", **options)
    return rig.of_type(events, "entry")[0].get("caller_source"), messages


def test_a_line_is_traced_where_it_is_inlined(shared_guest, vmlinux):
    place = f"line:mm/made_up.c:{elves.line_of(SOURCE, 'inner')}"
    events, _, _ = trace(shared_guest, "--debuginfo", vmlinux, "--trace", place,
                         command="workload calls --count 3 --cpu 0")
    assert [(hit["fn"], hit["caller_source"])
            for hit in rig.of_type(events, "entry")] == [(place, CALLER)] * 3


def test_without_it_frames_are_as_the_kernel_prints_them(shared_guest, make):
    events, text, _ = trace(shared_guest, "--trace", "ksys_readahead", "--stack")
    [entry] = rig.of_type(events, "entry")
    assert entry["stack_sizes"][0] == make.size
    assert f" __arm64_sys_readahead+{entry['stack_offsets'][0]:#x}/{make.size:#x}\n" in text
    assert not {"caller_source", "stack_sources"} & set(entry) and not rig.of_type(events, "notice")


@pytest.mark.parametrize("options", [
    {}, {"flags": ["-gdwarf-4", "-gz"]}, {"compiler": ["clang-19", "--target=aarch64-linux-gnu"]},
], ids=["gcc", "compressed-dwarf-4", "clang"])
def test_callers_and_stacks_have_their_lines(shared_guest, make, tmp_path, options):
    events, text, _ = trace(shared_guest, "--debuginfo", make(tmp_path, **options),
                            "--trace", "ksys_readahead", "--stack")
    [entry] = rig.of_type(events, "entry")
    assert entry["caller"] == entry["stack"][0] == "__arm64_sys_readahead"
    assert entry["caller_source"] == CALLER
    assert entry["stack_sources"] == [CALLER] + [[]] * (len(entry["stack"]) - 1)
    inner, middle, outer = (f"mm/made_up.c:{place['line']}" for place in CALLER)
    assert (f") <- inner {inner} [inline] <- middle {middle} [inline] "
            f"<- __arm64_sys_readahead {outer}\n") in text
    assert re.search(rf" inner {inner} \[inline\]\n +middle {middle} \[inline\]\n"
                     rf" +__arm64_sys_readahead\+0x\w+/0x\w+ {outer}\n +invoke_syscall\+", text)
    [notice] = rig.of_type(events, "notice", kind="inlined")
    assert notice["message"].startswith("ksys_readahead is also inlined in neighbour at "
                                        f"mm/made_up.c:{elves.line_of(SOURCE, 'inlined')};")


def test_a_tree_names_the_line_of_its_error_unless_that_may_have_changed(shared_guest, make,
                                                                         tmp_path):
    make(tmp_path / "built")
    tree = (tmp_path / "built").rename(tmp_path / "moved")
    flags = ("--debuginfo", tree, "--trace", "__arm64_sys_readahead", "--graph", "ksys_readahead",
             "--if", "err")
    events, text, _ = trace(shared_guest, *flags, "--flight", "1M")
    born = line("born", "ksys_readahead")
    assert [event.get("err_lines") for event in rig.of_type(events, "return")] == [[born], None]
    assert re.search(rf"\(EBADF\) <- inner mm/made_up.c:{CALLER[0]['line']}\n"
                     rf" +-EBADF is written in ksys_readahead mm/made_up.c:{born['line']}\n", text)

    os.utime(tree / "mm/made_up.c", (0, (tree / "vmlinux").stat().st_mtime + 2))
    assert "is written" not in trace(shared_guest, *flags)[1]


def test_a_module_is_found_by_its_name_and_checked_by_its_build_id(shared_guest, tmp_path):
    kernel = shared_guest.kernel
    shared_guest.out("modprobe dummy")
    build_id = elves.build_id_of(shared_guest, "dummy")
    shared_guest.out("rmmod dummy")
    (tmp_path / "net").mkdir()
    module = elves.made_up_module(kernel, tmp_path / "net/dummy.ko", MODULE, build_id)
    module.with_suffix(".ko.xz").write_bytes(lzma.compress(module.read_bytes(), preset=0))
    elves.made_up_module(kernel, module, MODULE, OTHER_ID)

    def load(*flags, **options):
        events, _, messages = trace(shared_guest, *flags, "--trace", "ether_setup", "--stack",
                                    command="modprobe dummy && rmmod dummy", **options)
        [entry] = rig.of_type(events, "entry")
        return [lines for lines in entry.get("stack_sources", []) if lines], messages

    assert load("--debuginfo", tmp_path)[0] == [
        [line("setup", "dummy_setup", MODULE, "dummy.c")],
        [line("init", "dummy_init_module", MODULE, "dummy.c")]]
    module.with_suffix(".ko.xz").unlink()
    lines, messages = load(cwd=module.parent)
    assert not lines and "./dummy.ko is of another build than the guest's module dummy" in messages


def test_a_folder_may_be_laid_out_as_distributions_do(shared_guest, make, vmlinux, tmp_path):
    make(tmp_path / "package/other", OTHER_ID)
    for path in (f"package/usr/lib/debug/boot/vmlinux-{shared_guest.kernel.release}",
                 f"by-id/.build-id/{make.build_id[:2]}/{make.build_id[2:]}.debug"):
        (tmp_path / path).parent.mkdir(parents=True)
        elves.tool(shared_guest.kernel, "objcopy", "--only-keep-debug", vmlinux, tmp_path / path)
        folder = tmp_path / path.split("/")[0]
        assert caller_source(shared_guest, "--debuginfo", folder)[0] == CALLER


def test_what_is_not_this_kernels_debuginfo_is_refused(shared_guest, make, vmlinux, tmp_path):
    other = make(tmp_path / "other", OTHER_ID)
    elves.tool(shared_guest.kernel, "strip", "-g", vmlinux, "-o", tmp_path / "stripped")
    (tmp_path / "cut").write_bytes(vmlinux.read_bytes()[:1000])
    mismatch = f"another build.* is {OTHER_ID}, and the guest's {make.build_id};"
    for path, message in [(other, mismatch), (other.parent, mismatch),
                          (tmp_path / "stripped", "has no DWARF"), (tmp_path / "cut", "DWARF|ELF"),
                          (other.parent / "script", "is no ELF file")]:
        done = rig.run("--qmp", shared_guest.qmp, "--debuginfo", path, "--trace", "vfs_read")
        assert (done.status, done.stdout) == (1, "")
        assert str(path) in done.stderr and re.search(message, done.stderr)


@contextlib.contextmanager
def debuginfod(tmp_path, answer):
    """A server on this machine. Yields the environment that leads to it, and its requests."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            data = answer()
            with contextlib.suppress(ConnectionError):
                self.send_response(200 if data else 404)
                self.send_header("Content-Length", len(data))
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *words):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield {"DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*",
                   "DEBUGINFOD_CACHE_PATH": tmp_path / f"cache-{server.server_port}"}, requests
        finally:
            server.shutdown()


def test_debuginfod_is_asked_only_for_a_run_that_shows_lines(shared_guest, make, vmlinux, tmp_path):
    with debuginfod(tmp_path, vmlinux.read_bytes) as (env, requests):
        assert rig.run("--qmp", shared_guest.qmp, "--ps", env=env).status == 0
        assert not caller_source(shared_guest, "--debuginfo", "none", env=env)[0] and not requests
        assert caller_source(shared_guest, env=env)[0] == CALLER
        assert requests == [f"/buildid/{make.build_id}/debuginfo"]


def test_a_debuginfod_that_fails_does_not_end_the_run(shared_guest, make, tmp_path):
    for answer, reason in [(bytes, "no server has it"),
                           (make(tmp_path, OTHER_ID).read_bytes, "not the debuginfo of this")]:
        with debuginfod(tmp_path, answer) as (env, _):
            lines, messages = caller_source(shared_guest, env=env)
            assert not lines and reason in messages


def test_a_signal_ends_the_wait_for_debuginfod(shared_guest, tmp_path):
    over = threading.Event()
    with debuginfod(tmp_path, lambda: over.wait(rig.DEADLINE) and b"") as (env, requests):
        vmm = rig.Vmm("--qmp", shared_guest.qmp, "--trace", "vfs_read", env=env)
        rig.wait_until(lambda: requests, "the request")
        assert shared_guest.monitor.state() == "running"
        assert vmm.stop(signal.SIGINT) == 0
        over.set()


def test_a_build_folder_with_dwarf_and_no_btf(kernel, make, tmp_path):
    tree = tmp_path / "tree"
    make(tree, more=elves.types_as_c(kernel, tmp_path).replace("__builtin_va_list", "va_list_"),
         flags=["-fno-eliminate-unused-debug-types"])
    (tree / "arch/arm64/boot").mkdir(parents=True)
    (tree / "arch/arm64/boot/Image").write_bytes(images.without_btf(kernel.vmlinuz.read_bytes()))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/qemu-system-aarch64").symlink_to(shutil.which("qemu-system-aarch64"))

    def launch(given, *flags, **env):
        return rig.run("--kernel", given, "--console", "none", "--cpus", "1", "--json", *flags,
                       env={"XDG_CACHE_HOME": tmp_path / "cache", **env})

    done = launch(tree, "--dmesg", "--ps", PATH=tmp_path / "bin")
    assert done.status == 1 and "install the package pahole" in done.stderr

    done = launch(tree, "--initrd", kernel.initrd,
                  "--append", kernel.command_line('run="workload calls --count 1"', False),
                  "--trace", "ksys_readahead", "--ret", "--show", "current->real_parent->pid")
    assert done.status == 0 and "converting the DWARF" in done.stderr
    [call] = rig.of_type(rig.parse_jsonl(done.stdout), "return")
    assert call["args"] == {"descriptor": -1000, "place": 0, "amount": call["tid"]}
    assert (call["err"], call["caller_source"]) == ("EBADF", CALLER)

    done = launch(tree / "arch/arm64/boot/Image", "--list", "ksys_readahead", PATH=tmp_path / "bin")
    assert "long long int place" in done.stdout, "found from the image, and in the cache"

    make(tree, OTHER_ID)
    assert re.search("another build.*run make", launch(tree, "--list", "vfs_read").stderr)

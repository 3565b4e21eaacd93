"""Returns, lines and watchpoints against the bugs of tests/planted, on a kernel with KASAN."""

import re

import pytest

import rig
from rig import elves
from rig.emulators import ONE_THREAD
from rig.kernels import DEVELOPERS_KERNEL, planted_line
from rig.tracing import traced

pytestmark = [pytest.mark.long, rig.on_kernels(DEVELOPERS_KERNEL)]


@pytest.fixture(scope="module")
def guest(kernel):
    with rig.PlainGuest(kernel, append="panic_on_warn=1", env=rig.qemu10(), **ONE_THREAD) as guest:
        guest.put("/planted.ko", kernel.planted.read_bytes())
        guest.out("insmod /planted.ko")
        with guest.attach("--debuginfo", kernel.tree, "--debuginfo", kernel.planted,
                          socket=True) as guest.vmm:
            yield guest
            assert guest.vmm.stop() == 0
        guest.assert_clean_log()


def line(word):
    return f"planted.c:{planted_line(word)}"


def test_a_watchpoint_names_the_planted_writer(guest):
    with traced(guest.vmm, "watch:planted_counter") as tracer:
        guest.out("echo 8 >/proc/planted/width; echo >/proc/planted/stray")
        assert guest.out("cat /proc/planted/counter") == str(0xbad)
    (write,) = tracer.of("entry")
    assert write["args"]["value"] == 0xbad and tracer.summary["complete"]
    assert [frame.split("+")[0].split(".")[0] for frame in write["stack"][:2]] == [
        "planted_scribble", "planted_stray_write"]
    assert [f"{lines[0]['file']}:{lines[0]['line']}" for lines in write["stack_sources"][:2]] == [
        line("stray"), line("scribble")]


def test_a_line_is_reached_where_it_is_inlined(guest):
    """planted_round() is never called: its only use is inlined."""
    with (traced(guest.vmm, f"line:{line('round')}", stack=True) as inlined,
          traced(guest.vmm, f"line:{line('rejected')}", count=True) as rejected,
          traced(guest.vmm, "planted_round", count=True) as calls):
        guest.out("for n in 8 16 3 24 5000 9; do echo $n >/proc/planted/width; done; true")
    hits = inlined.of("entry")
    assert len(hits) == 3 and inlined.summary["complete"] and not calls.summary["hits"]
    assert all(hit["caller"].startswith("planted_set_width") for hit in hits)
    assert rejected.of("count")[0]["count"] == 2


def test_a_line_waits_for_its_module_and_is_reached_in_its_init(guest):
    guest.out("rmmod planted")
    with traced(guest.vmm, f"line:planted:{line('init')}") as tracer:
        guest.out("insmod /planted.ko; rmmod planted; insmod /planted.ko")
    assert [hit["comm"] for hit in tracer.of("entry")] == ["insmod"] * 2


def test_a_line_in_a_modules_last_function_is_refused_if_the_kernel_would_overrun(guest):
    """That depends on whether an odd number of zeros follows it."""
    symbols = elves.tool(guest.kernel, "nm", "-S", guest.kernel.planted)
    start, size = (int(word, 16)
                   for word in re.search(r"(\w+) (\w+) t planted_init$", symbols, re.M).groups())
    guest.out("rmmod planted")
    with traced(guest.vmm, f"line:planted:{line('last')}") as tracer:
        guest.out("insmod /planted.ko")
    assert (len(tracer.of("entry")), tracer.summary["complete"]) == (
        (0, False) if (start + size) % 2 else (1, True))


def test_a_tree_blames_the_clone_in_which_the_error_is_born(guest):
    with traced(guest.vmm, "planted_width_write", graph=["planted:*"], when="err") as tracer:
        guest.out("for n in 8 3; do echo $n >/proc/planted/width; done; true")
    born = tracer.of("return")[0]
    assert born["fn"].startswith("planted_check.constprop") and born["err"] == "EINVAL"
    assert tracer.summary["complete"]

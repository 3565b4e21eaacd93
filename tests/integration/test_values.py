"""Wide results, structs by reference, values of a later module, and exec() by a thread."""

import time

import pytest

import rig
from rig import formats
from rig.programs import put_program
from rig.tracing import EXACT, syscall, traced

on_usual_kernels = rig.on_kernels("arm64-trixie", "x86_64-trixie", long=rig.ALL)


@on_usual_kernels
def test_a_result_in_two_registers(shared_guest):
    """By each way that a return can take: the ring, a test in the guest, and a hypercall."""
    by_touch = 'comm == "touch"'
    shared_guest.out("touch /tmp/stamped")
    for spec in ({"when": by_touch}, {"when": f"{by_touch} && duration >= 0 && ret.tv_sec > 5"},
                 {"when": by_touch, "via": "hypercall"}):
        with (shared_guest.attach(*EXACT, socket=True) as vmm,
              traced(vmm, "current_time", ret=True, show=["ret.tv_nsec"], **spec) as tracer):
            said = shared_guest.out("touch /tmp/stamped; stat -c '%Y %y' /tmp/stamped").split()
        stamp = {"tv_sec": int(said[0]), "tv_nsec": int(said[2].split(".")[1])}
        assert (stamp, stamp["tv_nsec"]) in [(event["ret"], event["show"]["ret.tv_nsec"])
                                             for event in tracer.of("return")]


@rig.on_kernels("arm64-trixie")
def test_structs_passed_and_returned_by_reference(shared_guest):
    seconds = 2_000_000_000
    date = time.gmtime(seconds)
    expected = {"tm_sec": date.tm_sec, "tm_min": date.tm_min, "tm_hour": date.tm_hour,
                "tm_mday": date.tm_mday, "tm_mon": date.tm_mon - 1, "tm_year": date.tm_year - 1900}
    year = f"tm_year == {expected['tm_year']}"
    with (shared_guest.attach(*EXACT, socket=True) as vmm,
          traced(vmm, "rtc_tm_to_ktime", "rtc_ktime_to_tm", ret=True) as listed,
          traced(vmm, "rtc_tm_to_ktime", when=f"tm.{year}", show=["tm.tm_mday"]) as passed,
          traced(vmm, "rtc_ktime_to_tm", when=f"ret.{year}", show=["ret"]) as returned):
        shared_guest.out(f"for t in {seconds} 0; do echo $t >/sys/class/rtc/rtc0/wakealarm; done")
    [argument, *_] = listed.of("return", fn="rtc_tm_to_ktime", ret=hex(seconds * 10**9))
    [result, *_] = listed.of("return", fn="rtc_ktime_to_tm", args={"kt": hex(seconds * 10**9)})
    for struct in (argument["args"]["tm"], result["ret"], returned.of("return")[0]["show"]["ret"]):
        assert expected.items() <= struct.items()
    assert passed.of("entry")[0]["show"] == {"tm.tm_mday": date.tm_mday}


@on_usual_kernels
@pytest.mark.usually_on("arm64")
def test_a_value_at_returns_that_only_a_later_module_has(shared_guest):
    shared_guest.out("modprobe brd rd_nr=1 rd_size=4096 && mke2fs /dev/ram0 && mkdir /tmp/disk")
    with (shared_guest.attach(*EXACT, socket=True) as vmm,
          traced(vmm, "ksys_readahead", "ext4:__ext4_iget", show=["ret->i_ino"]) as tracer,
          traced(vmm, "ext4:__ext4_iget", when="no_such_argument") as unfit):
        inode = shared_guest.out("modprobe ext4 && mount -t ext4 /dev/ram0 /tmp/disk && "
                                 "stat -c %i /tmp/disk/lost+found && umount /tmp/disk").split()[-1]
    assert tracer.of("return")[-1]["show"] == {"ret->i_ino": int(inode)}
    assert tracer.summary["complete"]
    assert (unfit.summary["unfit"], unfit.summary["complete"]) == (1, False)


@on_usual_kernels
@pytest.mark.parametrize("inner", [[], ["--graph", "begin_new_exec,setup_new_exec"]],
                         ids=["alone", "tree"])
def test_a_thread_that_execs_has_one_slice_and_the_new_name(shared_guest, kernel, tmp_path, inner):
    execve, sleep = syscall(kernel, "execve"), syscall(kernel, "clock_nanosleep")
    paths = [tmp_path / f"out.{ending}" for ending in ("perfetto.json", "dat", "folded")]
    put_program(shared_guest, "thread_exec")
    with shared_guest.attach(*EXACT, "--trace", f"{execve},{sleep}", "--ret", *inner,
                             *(word for path in paths for word in ("-o", path))) as vmm:
        pid = int(shared_guest.out("thread_exec"))
        assert vmm.stop() == 0
    events = [event for event in formats.perfetto(paths[0]) if event["pid"] == pid]
    # One exec by the shell's child, and one by the thread.
    assert [(event["ph"], event["args"].get("ret")) for event in events
            if event["name"] == execve] == [("X", 0)] * 2
    assert not [event for event in events if "return" in event["args"]]
    names = {(event["name"], event["tid"]): event["args"]["name"]
             for event in events if event["ph"] == "M"}
    assert len(names) == 3 and set(names.values()) == {"true"}
    # trace-cmd can print a leaf of another CPU out of turn.
    lines = sorted((line for line in formats.report(paths[1]) if line.tid == pid),
                   key=lambda line: line.ts)
    assert {line.comm for line in lines} == {"true"} and formats.graph(lines)[-1].startswith("}")
    if inner:
        assert {frames.split(";", 2)[2] for frames in formats.folded(paths[2])
                if "new_exec" in frames} == {f"{execve};begin_new_exec", f"{execve};setup_new_exec"}

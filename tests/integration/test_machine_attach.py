"""A QEMU that someone else has started, as its own second monitor sees it."""

import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

import rig
from rig.killing import kill_all, killed_at
from rig.libvirt import NOBODY
from rig.machine import DRIVER, Machine, check_text_writes_are_seen, failure_of

RAM = 0x4000_0000
SPARE = RAM + (64 << 20)


class Firmware:
    """A running arm64 QEMU whose vCPUs sleep, so that all of its RAM is the test's."""

    def __init__(self, *arguments, env=None, through=()):
        self.folder = rig.process.short_folder()
        self.folder.chmod(0o777)
        (self.folder / "bios").write_bytes(bytes.fromhex("7f2003d5ffffff17"))  # wfi, and back
        self.qmp, self.second = self.folder / "qmp", self.folder / "second"
        sockets = [word for name in ("qmp", "second", "monitor")
                   for word in ("-qmp", f"unix:{self.folder / name},server=on,wait=off")]
        self.process = rig.Process(
            *through, "qemu-system-aarch64", "-nodefaults", "-display", "none", "-M", "virt",
            "-cpu", "cortex-a57", "-smp", 2, "-m", 128, "-bios", self.folder / "bios", *sockets,
            *arguments, env=env)
        self.monitor = rig.wait_until(self._connect, "QEMU's monitor")

    def _connect(self):
        try:
            return rig.Monitor(self.folder / "monitor")
        except (FileNotFoundError, ConnectionRefusedError):
            assert self.process.status is None, self.process.report()

    def stub(self):
        return [device["filename"] for device in self.monitor.call("query-chardev")
                if device["label"] in ("gdb", "exotrace-pause")]

    def wait_until_running(self):
        rig.wait_until(lambda: self.monitor.state() == "running", "the guest to run")

    def close(self):
        self.monitor.close()
        self.process.close()
        shutil.rmtree(self.folder)


@pytest.fixture
def start():
    started = []
    yield lambda *arguments, **options: (started.append(Firmware(*arguments, **options)),
                                         started[-1])[1]
    for guest in started:
        guest.close()


@pytest.fixture(params=["qemu", "qemu10"])
def guest(request, start):
    return start(env=rig.qemu10() if request.param == "qemu10" else None)


def stub_folder(machine):
    keeper = Path(f"/proc/{machine.child('exotrace-gdb')}/fd")
    folder, = (fd.readlink() for fd in keeper.iterdir() if "/exo." in str(fd.readlink()))
    return folder


@rig.on_kernels("riscv64-trixie", long=rig.ONE_PER_CPU)
def test_a_linux_guest_is_patched_and_followed_to_its_end(kernel):
    with rig.RestoredGuest(kernel, memory="5G") as guest:
        machine = Machine(qmp=guest.qmp)
        described = machine.call("describe")
        assert described["arch"] == kernel.arch and not described["ram"][-1]["mapped"]
        machine.call("find_kernel")
        virtual, physical = machine.call("symbol", "ksys_readahead")
        assert guest.out("grep -m1 ' ksys_readahead$' /proc/kallsyms").startswith(f"{virtual:x}")
        check_text_writes_are_seen(guest, machine, physical)
        guest.assert_clean_log()
        guest.send("poweroff -f")
        machine.wait_for_status(state="powered_off")
        assert guest.process.wait() == 0
        assert failure_of(machine.read, physical, 8).kind == "guest_gone"
        machine.finish()


def test_the_stub_exists_only_during_a_pause(guest):
    machine = Machine(qmp=guest.qmp)
    folder = stub_folder(machine)
    assert folder.stat().st_mode & 0o777 == 0o700 and not guest.stub()
    machine.call("pause")
    assert guest.monitor.state() == "paused" and str(folder) in guest.stub()[0]
    assert machine.call("registers", 0)["pc"] == 4
    machine.call("write_text", SPARE, b"text")
    machine.call("resume")
    assert guest.monitor.state() == "running" and not guest.stub()
    assert guest.monitor.read(SPARE, 4, physical=True) == b"text"
    assert not machine.call("status")["held"]
    machine.finish()
    assert guest.monitor.state() == "running" and not folder.exists()


@pytest.mark.parametrize("backend", ["memfd", "ram", "file,mem-path={}"])
def test_shared_ram_is_mapped(start, tmp_path, backend):
    guest = start("-object", f"memory-backend-{backend.format(tmp_path)},id=m,size=128M,share=on",
                  "-M", "memory-backend=m")
    machine = Machine(qmp=guest.qmp)
    # Only root can open shared memory that has no descriptor.
    assert machine.call("describe")["ram"] == [
        {"start": RAM, "size": 128 << 20, "mapped": backend != "ram" or os.geteuid() == 0}]
    machine.call("write", SPARE, b"data")
    assert guest.monitor.read(SPARE, 4, physical=True) == b"data"


def test_a_paused_guest_stays_paused(guest):
    guest.monitor.call("stop")
    machine = Machine(qmp=guest.qmp)
    assert machine.call("status")["held"]
    machine.patch(SPARE, b"text")
    assert failure_of(machine.call, "hold", 0).kind == "busy"
    machine.call("pause")
    machine.stop(signal.SIGKILL)
    assert guest.monitor.state() == "paused"
    assert not [message for message in guest.monitor.received if message.get("event") == "RESUME"]


def test_the_owner_may_resume_in_our_pause(guest):
    guest.monitor.call("stop")
    machine = Machine(qmp=guest.qmp)
    machine.call("pause")
    guest.monitor.call("cont")
    assert failure_of(machine.call, "write_text", SPARE, b"text").kind == "busy"
    machine.call("resume")
    assert guest.monitor.state() == "running" and machine.read(SPARE, 4) == bytes(4)
    machine.wait_for_status(held=False)


@pytest.mark.parametrize("end", ["close", "kill"])
def test_our_hold_does_not_outlast_us(guest, end):
    machine = Machine(qmp=guest.qmp)
    folder = stub_folder(machine)
    machine.call("hold", 1)
    machine.patch(SPARE, b"text")
    assert guest.monitor.state() == "paused" and machine.call("status")["held"]
    machine.finish() if end == "close" else machine.stop(signal.SIGKILL)
    assert guest.monitor.state() == "running" and not guest.stub() and not folder.exists()


@pytest.mark.parametrize("stall", ["signal", "silence"])
def test_a_stalled_pause_is_ended_and_takes_no_write(start, stall):
    guest = start()
    machine = Machine(qmp=guest.qmp)
    machine.call("pause")
    if stall == "signal":
        machine.send_signal(signal.SIGSTOP)
    guest.wait_until_running()
    machine.send_signal(signal.SIGCONT)
    assert failure_of(machine.call, "write_text", SPARE, b"text").kind == "busy"
    machine.call("resume")
    assert machine.read(SPARE, 4) == bytes(4)
    machine.patch(SPARE, b"text")
    assert guest.monitor.state() == "running" and machine.read(SPARE, 4) == b"text"


@pytest.mark.parametrize("rounds", [6, pytest.param(100, marks=pytest.mark.long)])
def test_batches_are_whole_whenever_we_are_stopped_or_killed(guest, rounds):
    moments = random.Random(rounds)
    seen = set()

    def check():
        guest.wait_until_running()
        with Machine(qmp=guest.second, read_only=1) as reader:
            seen.add(reader.read(SPARE, 4))
            assert reader.call("count_differing", SPARE, 4, 1000, 1000) == 0
            reader.registers()  # A pause removes a socket that a kill has left without its stub.
            reader.finish()
        assert not guest.stub()

    for _ in range(rounds):
        machine = Machine(qmp=guest.qmp)
        machine.patch(SPARE, b"none", 1000, 1000)
        machine.start("churn", SPARE, 1000, 1000, 1 << 30)
        rig.wait_until(lambda: guest.monitor.read(SPARE, 4, physical=True) != b"none", "a write")
        time.sleep(moments.uniform(0, 0.05))
        machine.send_signal(signal.SIGSTOP)
        guest.wait_until_running()
        machine.send_signal(signal.SIGCONT)
        time.sleep(moments.uniform(0, 0.05))
        assert machine.stop(signal.SIGKILL) == -signal.SIGKILL and "error" not in machine.stderr
        guest.wait_until_running()
        check()
    assert b"none" not in seen


def test_a_killed_keeper_leaves_the_guest_running(guest):
    machine = Machine(qmp=guest.qmp)
    machine.call("pause")
    os.kill(machine.child("exotrace-gdb"), signal.SIGKILL)
    assert "exotrace-gdb" in str(failure_of(machine.call, "resume"))
    guest.wait_until_running()
    assert not guest.stub()
    machine.wait_for_status(state="lost")


@pytest.mark.parametrize("state", ["running", "paused"])
def test_a_kill_of_both_at_any_call_leaves_qemu_as_it_was(start, tmp_path, state):
    """With an idle stub of the owner's. The allocator's poison would show a use after free."""
    script = tmp_path / "script"
    script.write_text(f"@pause\n@write_text {SPARE} 00\n@resume\n@close\n")
    for env in {}, rig.qemu10():
        guest = start(env={**env, "MALLOC_PERTURB_": 165})
        guest.monitor.human(f"gdbserver unix:{guest.folder}/gdb,server=on,wait=off")
        guest.monitor.call("cont" if state == "running" else "stop")
        before = guest.stub()
        for call in itertools.count(1):
            with open(script) as words, rig.Process(*killed_at(call=call), DRIVER,
                                                    f"qmp={guest.qmp}", stdin=words) as machine:
                if machine.wait() == 0:
                    break
            rig.wait_until(lambda: guest.monitor.state() == state and before[0] in guest.stub(),
                           f"the state from before call {call}", 10)
        assert call > 20 and guest.stub() == before
        events = [message.get("event") for message in guest.monitor.received]
        assert ("RESUME" in events) == (state == "running")


def test_the_owners_pause_after_our_death_lasts(guest):
    machine = Machine(qmp=guest.qmp)
    machine.call("pause")
    kill_all(machine)
    guest.wait_until_running()
    guest.monitor.call("stop")
    Machine(qmp=guest.qmp).patch(SPARE, b"next")
    assert guest.monitor.state() == "paused"


def test_the_owner_can_take_over_our_hold(guest):
    machine = Machine(qmp=guest.qmp)
    machine.call("hold", 1)
    guest.monitor.call("cont")
    guest.monitor.call("stop")
    rig.wait_until(lambda: machine.call("status")["held"] and not guest.stub(), "the hold's end")
    kill_all(machine)
    Machine(qmp=guest.qmp).patch(SPARE, b"next")
    assert guest.monitor.state() == "paused"


@pytest.mark.parametrize("next_step", ["turns", "registers", "resume", "kill"])
def test_the_owners_pause_between_turns_lasts(guest, next_step):
    machine = Machine(qmp=guest.qmp)
    machine.call("pause")
    machine.call("turns")
    machine.call("turns")
    guest.monitor.call("stop")
    if next_step == "kill":
        machine.stop(signal.SIGKILL)
    else:
        if next_step == "turns":
            assert failure_of(machine.call, "turns").kind == "busy"
        if next_step == "registers":
            machine.call("registers", 0)
        machine.call("resume")
        assert machine.call("status")["held"]
    assert guest.monitor.state() == "paused" and not guest.stub()


def test_a_pause_is_whole_again_after_turns(guest):
    machine = Machine(qmp=guest.qmp)
    machine.call("pause")
    for _ in range(2):
        machine.call("turns")
        machine.call("write_text", SPARE, b"text")
        assert guest.monitor.state() == "paused"
    machine.call("turns")
    machine.call("resume")
    assert guest.monitor.state() == "running" and not machine.call("status")["held"]
    guest.monitor.call("stop")
    machine.wait_for_status(held=True)


def test_a_pause_beside_an_old_releases_stub_is_named_and_lasts(start):
    guest = start()
    (guest.folder / "exo.000000").mkdir()
    guest.monitor.human(f"gdbserver unix:{guest.folder}/exo.000000/g,server=on,wait=off")
    guest.monitor.call("stop")
    machine = Machine(qmp=guest.qmp)
    machine.patch(SPARE, b"text")
    assert "an older vmm was killed here" in machine.stderr
    assert guest.monitor.state() == "paused" and not guest.stub()


def test_a_stub_on_a_device_of_the_owners_comes_back(start, tmp_path):
    guest = start("-chardev", f"socket,id=mine,path={tmp_path}/g,server=on,wait=off",
                  "-gdb", "chardev:mine")
    Machine(qmp=guest.qmp).patch(SPARE, b"text")
    assert guest.stub() == [f"disconnected:unix:{tmp_path}/g,server=on"]


def test_a_socket_is_taken_as_qemu_spells_it(start):
    guest = start()
    odd = guest.folder / "a,b"
    odd.symlink_to(guest.qmp)
    for address in (f"unix:{guest.qmp}", f"unix:{guest.qmp},server=on,wait=off", odd,
                    f"unix:{guest.qmp},server,nowait", f"unix:path={guest.qmp},server=on",
                    f"{guest.qmp},server=on,wait=off", f"unix:{guest.folder}/a,,b,server=on"):
        Machine(qmp=address).finish()
    assert "has no path" in str(failure_of(Machine, qmp="unix:,server=on"))
    assert "takes a Unix socket" in str(failure_of(Machine, qmp="tcp:localhost:4444"))


def test_a_second_vmm_is_told_who_holds_the_guest(start):
    guest = start()
    first = Machine(qmp=guest.qmp, holder="socket /run/first.sock")
    for path in guest.second, *[guest.qmp] * 4:
        refusal = failure_of(Machine, qmp=path)
        assert refusal.kind == "busy"
        assert f"process {first.pid}, socket /run/first.sock" in str(refusal)

    first.start("churn", SPARE, 10, 8, 200)
    reader = Machine(qmp=guest.second, read_only=1)
    assert reader.registers()[0]["pc"] == 4
    assert failure_of(reader.patch, SPARE, b"text").kind == "denied"
    reader.finish()
    first.reply()
    first.send_signal(signal.SIGKILL)
    Machine(qmp=guest.qmp).patch(SPARE, b"next")
    assert guest.monitor.state() == "running"


def test_the_owners_stub_steps_aside_unless_in_use(guest):
    path = guest.folder / "gdb"
    guest.monitor.human(f"gdbserver unix:{path},server=on,wait=off")
    before = guest.stub()
    machine = Machine(qmp=guest.qmp)
    machine.patch(SPARE, b"text")
    assert guest.stub() == before
    with socket.socket(socket.AF_UNIX) as debugger:
        debugger.connect(str(path))
        rig.wait_until(lambda: guest.monitor.state() == "paused", "the debugger's stop")
        assert "a debugger uses" in str(failure_of(machine.call, "pause"))
        assert guest.stub() == [before[0].removeprefix("disconnected:")]


def test_resets_are_counted_and_the_end_is_noticed(guest):
    machine = Machine(qmp=guest.qmp)
    for count in 1, 2:
        guest.monitor.call("system_reset")
        machine.wait_for_status(state="alive", resets=count)
    guest.process.stop(signal.SIGTERM)
    machine.wait_for_status(state="lost", reason="the guest's QEMU was told to quit")
    machine.finish()


def test_a_migration_is_noticed_and_never_disturbed(guest):
    machine = Machine(qmp=guest.qmp)
    machine.call("write", SPARE, os.urandom(1 << 20))
    guest.monitor.call("migrate-set-parameters", {"max-bandwidth": 1000})
    guest.monitor.call("migrate", uri="exec:cat >/dev/null")
    machine.wait_for_status(migrating=True)
    machine.patch(SPARE, b"undo")
    assert "being migrated" in str(failure_of(Machine, qmp=guest.second, read_only=1))
    assert guest.monitor.state() == "running"

    machine.call("pause")
    guest.monitor.call("migrate-set-parameters", {"max-bandwidth": 1 << 40})
    rig.wait_until(lambda: guest.monitor.state() == "postmigrate", "the migration's end")
    machine.call("resume")
    assert "resume it at its destination" in machine.stderr
    assert failure_of(machine.call, "pause").kind == "busy"
    machine.finish()
    assert guest.monitor.state() == "postmigrate", "the guest must not run in two places"
    assert guest.monitor.call("query-migrate")["status"] == "completed"


@pytest.mark.parametrize("env, end", [(dict, "resume"), (rig.qemu10, "kill")],
                         ids=["qemu", "qemu10"])
def test_a_migration_does_not_end_in_our_pause(start, tmp_path, env, end):
    """At this speed it takes 1.5 s. It would deliver a paused guest."""
    speed = 2 << 20
    source = start(env=env())
    destination = start("-incoming", f"unix:{tmp_path}/m", env=env())
    machine = Machine(qmp=source.qmp)
    for number in range(3):
        machine.call("write", SPARE + (number << 20), os.urandom(1 << 20))
    source.monitor.call("migrate-set-parameters", {"max-bandwidth": speed, "downtime-limit": 1})
    source.monitor.call("migrate", uri=f"unix:{tmp_path}/m")
    machine.call("pause")
    time.sleep(2.5)
    machine.call("resume") if end == "resume" else kill_all(machine)
    rig.wait_until(lambda: destination.monitor.state() != "inmigrate", "the migration's end")
    assert destination.monitor.state() == "running"
    assert source.monitor.call("query-migrate-parameters")["max-bandwidth"] == speed


@pytest.mark.parametrize("env", [dict, rig.qemu10], ids=["qemu", "qemu10"])
def test_a_snapshot_is_noticed_afterwards(start, tmp_path, env):
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", tmp_path / "disk", "1M"], check=True)
    guest = start("-drive", f"if=none,file={tmp_path}/disk", env=env())
    for name in "first", "second":
        machine = Machine(qmp=guest.qmp)
        for _ in range(3):
            time.sleep(0.06)
            assert not machine.call("status")["migrating"]
        machine.call("write", SPARE + 4096 * len(name), b"data")
        assert guest.monitor.human(f"savevm {name}") == ""
        machine.wait_for_status(migrating=True)
        machine.patch(SPARE, b"undo")
        machine.finish()
        assert guest.monitor.state() == "running"


def test_wrong_sockets_are_explained(start, tmp_path):
    guest = start()
    human = guest.folder / "human"
    other = rig.Process("qemu-system-arm", "-M", "virt", "-S", "-nodefaults", "-display", "none",
                        "-qmp", f"unix:{guest.folder}/arm,server=on,wait=off",
                        "-monitor", f"unix:{human},server=on,wait=off")
    rig.wait_until(lambda: rig.listens(human) and rig.listens(guest.folder / "arm"), "the monitors")
    for path, message in [(guest.folder / "arm", "emulates arm;"), (human, "not -monitor"),
                          (tmp_path, "is not a socket"), (tmp_path / "none", "No such file")]:
        assert message in str(failure_of(Machine, qmp=path))
    other.stop(signal.SIGKILL)
    assert "Connection refused" in str(failure_of(Machine, qmp=human))


def test_permissions_are_named(start):
    """As root, tries each user on the other's guest. Anyone else can only lock a socket."""
    guest = start()
    stranger = {}
    if os.geteuid() == 0:
        stranger = {"through": NOBODY, "program": shutil.copy(DRIVER, guest.folder)}
        guest.second.chmod(0o777)
        refusal = failure_of(Machine, qmp=guest.second, **stranger)
        assert refusal.kind == "denied" and "another user, so run vmm as root" in str(refusal)
        Machine(qmp=start(through=NOBODY).qmp).patch(SPARE, b"text")
    guest.qmp.chmod(0)
    refusal = failure_of(Machine, qmp=guest.qmp, **stranger)
    assert refusal.kind == "denied" and "no permission to connect" in str(refusal)

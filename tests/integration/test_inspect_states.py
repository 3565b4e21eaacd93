"""Reading guests that are busy, panicked, rebooted or not Linux, and types from a file."""

import re
import struct
import subprocess
import time
from types import SimpleNamespace

import pytest

import rig
from rig import dumps, inspection
from rig.debugger import Debugger
from rig.inspection import WIDEST_CPU, inspect, panic
from rig.programs import put_program
from rig.tracing import addresses_of

ENTRY_CODE = {"handle_exception", "ret_from_exception"}  # of riscv64


@rig.on_kernels(*rig.ONE_PER_CPU, long=[*rig.ALL, "arm64-trixie+16k", "arm64-trixie+clang"])
@pytest.mark.usually_on("x86_64")
def test_an_isolated_and_then_panicked_guest_is_read(kernel):
    """The widest CPU brings pointer authentication, 52-bit addresses and five-level paging."""
    with rig.RestoredGuest(kernel, cpu=WIDEST_CPU[kernel.arch], kpti=True,
                           append="pti=on") as guest:
        log = inspection.log_said(guest)
        modules = inspection.modules_said(guest)
        with inspection.pauses_of(guest) as pauses:
            assert inspection.modules_seen(guest) == modules
        assert not pauses
        sleeper = inspection.start_sleeper(guest)
        asleep = inspection.frames_in(guest.out(f"cat /proc/{sleeper}/stack"))[1:]

        inspection.stop_in_user_mode(guest, 2)
        vcpus = [stack for stack in inspect(guest, "--stacks") if "cpu" in stack]
        assert [(stack["user"], stack["comm"]) for stack in vcpus] == [(True, "sh")] * 2
        assert guest.monitor.state() == "paused"
        guest.monitor.call("cont")

        start = panic(guest)
        end = guest.process.out.expect("end Kernel panic", start)
        logged = inspection.frames_in(guest.process.out.text(start, end.start()))
        # Older kernels misname the frame above, whose call is its function's last instruction.
        logged = logged[[name.split(".")[0] for name, _ in logged].index("__handle_sysrq"):]
        stacks = inspect(guest, "--stacks")
        [stack] = rig.of_type(stacks, "stack", cpu=0)
        assert inspection.frames_of(stack)[-len(logged):] == logged
        assert stack["stack"][-len(logged) - 1] == "sysrq_handle_crash"
        [stack] = rig.of_type(stacks, "stack", tid=sleeper)
        assert inspection.frames_of(stack)[-len(asleep):] == asleep
        assert rig.of_type(inspect(guest, "--ps"), "task", pid=sleeper, comm="sleep", state="S")
        assert inspection.modules_seen(guest) == modules
        seen = inspection.log_seen(guest)
        assert seen[:len(log)] == log and "end Kernel panic" in seen[-1]


@rig.on_kernels("riscv64-trixie", long=["riscv64-trixie-backports"])
def test_a_running_vcpu_has_a_whole_stack_around_exceptions(kernel):
    """QEMU mostly stops a vCPU in the entry code, which has no frame yet."""
    def stacks():
        return [rig.of_type(client.call("guest.stacks"), "stack", cpu=0)[0]["stack"]
                for _ in range(60)]

    with rig.RestoredGuest(kernel, cpus=1) as guest, guest.attach(socket=True) as vmm:
        client = vmm.client()
        load = guest.start_workload("calls --endless")
        entering = [stack for stack in stacks() if stack and stack[0] in ENTRY_CODE]
        assert entering and all(stack[-1] in ENTRY_CODE for stack in entering), entering
        load.stop()
        guest.out("dd if=/dev/zero of=/dev/null bs=64M & sleep 1")
        in_kernel = [stack for stack in stacks() if stack]
        assert any("read_zero" in stack for stack in in_kernel)
        assert all(stack[-1] in ENTRY_CODE or "kthread" in stack for stack in in_kernel)
        assert sum(len(stack) == 1 for stack in in_kernel) < len(in_kernel) / 2


@rig.on_kernels("riscv64-trixie", long=["riscv64-trixie-backports"])
def test_the_entry_code_has_no_callers_all_the_way_through_a_system_call(kernel):
    """QEMU delivers no interrupt while it steps, so nothing else comes through that code."""
    def registers():
        return guest.monitor.human("info registers")

    def stops_at_readahead():
        """Cause 8 is a system call, whose number is in a7. This one fails without sleeping."""
        guest.monitor.call("cont")
        time.sleep(0.01)
        guest.monitor.call("stop")
        return re.search(rf"(?s)\bpc +{enter:x}\b.*\bscause +0+8\b.*/a7 +0+d5\b", registers())

    with rig.RestoredGuest(kernel, cpus=1) as guest, guest.attach(socket=True) as vmm:
        client = vmm.client()
        enter, read = addresses_of(guest, ("handle_exception", "vfs_read"))
        guest.start_workload("calls --endless")
        debugger = Debugger(guest)
        rig.wait_until(stops_at_readahead, "a stop at the start of a system call")
        # A program may keep anything in ra, also what looks like a caller in the kernel.
        debugger.set_register(1, read + 16)
        stacks = []
        while not re.search(inspection.USER_MODE["riscv64"], registers()):
            stacks.append(rig.of_type(client.call("guest.stacks"), "stack", vcpu=0)[0]["stack"])
            debugger.step()
        outermost = [stack for stack in stacks if stack[0] in ENTRY_CODE]
        assert len(outermost) > 80 and {stack[0] for stack in outermost} == ENTRY_CODE
        assert [stack for stack in outermost if len(stack) > 1] == []


@rig.on_kernels("riscv64-trixie", long=["riscv64-trixie-backports"])
def test_a_paused_vcpu_has_its_callers_all_the_way_through_an_exception(kernel):
    """The way in is compared with the handler's stack, and the way out with where it leads."""
    def stack():
        return inspection.frames_of(rig.of_type(client.call("guest.stacks"), "stack", vcpu=0)[0])

    def reach_above_kernel_code(address):
        def is_there():
            debugger.step()
            debugger.run_to(address)
            return len(stack()) > 3

        rig.wait_until(is_there, "an exception that came in the kernel")

    def step_through(function):
        stacks = [stack()]
        while stacks[-1][0][0] == function:
            debugger.step()
            stacks.append(stack())
        return stacks[:-1]

    with rig.RestoredGuest(kernel, cpus=1) as guest, guest.attach(socket=True) as vmm:
        client = vmm.client()
        enter, leave = addresses_of(guest, ("handle_exception", "ret_from_exception"))
        debugger = Debugger(guest)
        reach_above_kernel_code(enter)
        entering = step_through("handle_exception")
        _, _, *interrupted = stack()
        assert len(entering) > 50 and len(interrupted) > 2
        assert [frames[1:] for frames in entering[-3:]] == [interrupted] * 3
        callers = interrupted[1:]
        assert [frames[-len(callers):] for frames in entering] == [callers] * len(entering)

        reach_above_kernel_code(leave)
        leaving = step_through("ret_from_exception")
        while back := dict(stack()[1:2]).get("ret_from_exception"):
            debugger.run_to(leave + back)
            leaving += step_through("ret_from_exception")
        resumed = stack()
        assert len(leaving) > 30 and len(resumed) > 2
        assert [frames[1:] for frames in leaving] == [resumed] * len(leaving)


@rig.on_kernels("x86_64-bookworm", long=["x86_64-trixie", "x86_64-trixie-backports"])
def test_a_stack_is_whole_at_each_instruction_of_a_thunk_and_of_interrupt_entry(kernel):
    """A stack's outer part cannot change within either, wherever the vCPU stops."""
    def stack():
        return inspection.frames_of(rig.of_type(client.call("guest.stacks"), "stack", vcpu=0)[0])

    def step():
        debugger.step()
        return stack()

    with rig.RestoredGuest(kernel, cpus=1, cpu="EPYC") as guest, guest.attach(socket=True) as vmm:
        client = vmm.client()
        read, thunk, timer = addresses_of(
            guest, ("vfs_read", "__x86_indirect_thunk_rax", "asm_sysvec_apic_timer_interrupt"))
        guest.out("dd if=/dev/zero of=/dev/null & sleep 0.1")
        debugger = Debugger(guest)
        debugger.run_to(read)
        debugger.run_to(thunk)
        stacks = [stack()]
        while re.search("thunk|safe_ret", stacks[-1][0][0]):
            stacks.append(step())
        *inside, entered = stacks
        assert len(inside) > 2 and entered[0][1] == 0 and len(entered) > 2
        assert [frames[1:] for frames in inside] == [entered[1:]] * len(inside)

        guest.monitor.call("cont")
        guest.out("kill $!; wait")
        guest.monitor.call("stop")
        debugger.run_to(timer)
        while "do_idle" not in dict(interrupted := stack()[1:]):
            debugger.step()
            debugger.run_to(timer)
        stacks = [step() for _ in range(60)]
        assert "sysvec_apic_timer_interrupt" in dict(stacks[-1])
        assert [frames[-len(interrupted):] for frames in stacks] == [interrupted] * 60


@rig.on_kernels(*rig.ONE_PER_CPU, long=rig.ALL)
@pytest.mark.usually_on("arm64")
def test_a_task_that_has_never_run_is_at_the_start_of_its_first_function(kernel):
    with rig.RestoredGuest(kernel, cpus=1) as guest:
        wake, switch = addresses_of(guest, ("wake_up_new_task", "__switch_to"))
        # QEMU translates all code anew after each stop, which takes a tick of the guest's. At a
        # normal priority, the parent would lose the CPU each time before it has woken its child.
        put_program(guest, "forker")
        guest.out("forker")
        debugger = Debugger(guest)
        debugger.run_to(wake)
        stacks = [inspection.frames_of(stack) for stack in inspect(guest, "--stacks")]
        ((name, offset),) = {frames[0] for frames in stacks if len(frames) == 1}
        assert name.startswith(("ret_from_fork", "ret_from_kernel_thread")) and offset == 0
        if kernel.arch == "x86_64":
            # Here the switch to it returns to that function, as if that had called it.
            callers = []
            while (name, 0) not in callers and len(callers) < 20:
                debugger.run_to(switch)
                callers.append(inspection.frames_of(inspect(guest, "--stacks")[0])[1])
                debugger.step()
            assert (name, 0) in callers


def assert_is_this_boot(guest):
    assert inspect(guest, "--list", "vfs_read")[0]["address"] == "0x" + guest.out(
        "grep -m 1 ' vfs_read$' /proc/kallsyms").split()[0]
    said = guest.out("dmesg -r -s 8000000 | tail -n 5").splitlines()
    assert set(said) <= set(inspection.log_seen(guest))


@rig.on_kernels("arm64-bookworm", long=rig.ONE_PER_CPU)
def test_other_kernels_in_memory_fool_nothing(kernel):
    with rig.RestoredGuest(kernel) as guest:
        guest.put("/tmp/same", kernel.vmlinuz.read_bytes())
        guest.put("/tmp/other", rig.Kernel("arm64-trixie").vmlinuz.read_bytes())
        assert_is_this_boot(guest)
        guest.wait_for_shell(guest.send("reboot -f"))
        assert_is_this_boot(guest)
        assert inspect(guest, "--lsmod") == []


@rig.on_kernels("x86_64-bookworm")
def test_a_crash_kernel_is_preferred_to_the_crashed_one(kernel):
    """The first vCPU stays parked in the old kernel, which is still whole."""
    with rig.RestoredGuest(kernel, append=dumps.CRASH_KERNEL) as guest:
        dumps.load_crash_kernel(guest)
        dumps.crash(guest, 1)
        assert_is_this_boot(guest)
        assert guest.out("cat /sys/devices/system/cpu/online").strip() == "0"
        [running] = rig.of_type(inspect(guest, "--stacks"), "stack", vcpu=1)
        assert running["cpu"] == 0


@pytest.mark.long
@rig.on_kernels("riscv64-trixie", "riscv64-trixie-backports")
@pytest.mark.parametrize("append, mode", [("no4lvl", "sv39"), ("no5lvl", "sv48")])
def test_shallower_page_tables_are_walked(kernel, append, mode):
    with rig.PlainGuest(kernel, append=append) as guest:
        assert mode in guest.out("grep mmu /proc/cpuinfo")
        assert_is_this_boot(guest)


@pytest.mark.parametrize("program, machine, options", [
    ("qemu-system-x86_64", "pc", []),
    ("qemu-system-x86_64", "pc", ["-S"]),
    ("qemu-system-riscv64", "virt", []),
    ("qemu-system-aarch64", "virt", ["-cpu", "cortex-a57", "-S"])])
def test_a_guest_without_linux_is_explained(tmp_path, program, machine, options):
    qmp = f"{program}.qmp"
    with rig.Process(program, "-nodefaults", "-display", "none", "-M", machine, *options,
                     "-qmp", f"unix:{qmp},server=on,wait=off", cwd=tmp_path):
        rig.wait_until(lambda: rig.listens(tmp_path / qmp, qmp), "QEMU's monitor")
        vmm = rig.run("--qmp", qmp, "--ps", cwd=tmp_path, timeout=30)
    assert (vmm.status, vmm.stdout) == (1, "")
    assert "firmware" in vmm.stderr and "Linux" in vmm.stderr


def btf_span(image):
    """Where the BTF lies in an uncompressed kernel."""
    start = image.index(b"\x9f\xeb\x01\x00\x18\x00\x00\x00")
    header, _, _, strings, strings_size = struct.unpack_from("<5I", image, start + 4)
    return slice(start, start + header + strings + strings_size)


def write_btf(name, path):
    image = rig.Kernel(name).vmlinuz.read_bytes()
    path.write_bytes(image[btf_span(image)])
    return path


def wrap_in_elf(raw, name, build_id):
    note = raw.with_name("note")
    note.write_bytes(struct.pack("<3I4s", 4, len(build_id), 3, b"GNU") + build_id)
    subprocess.run(["llvm-objcopy-19", "-I", "binary", "-O", "elf64-littleaarch64",
                    "--rename-section", ".data=.BTF", "--add-section", f".notes={note}",
                    raw, raw.with_name(name)], check=True)
    return raw.with_name(name)


def assert_refused(guest, words, *arguments):
    vmm = rig.run("--qmp", guest.qmp, "--ps", *arguments)
    assert (vmm.status, vmm.stdout) == (1, "") and re.search(words, vmm.stderr), vmm.stderr


@rig.on_kernels("arm64-bookworm", long=["arm64-trixie"])
def test_types_come_from_a_file_only_if_they_fit(kernel, tmp_path):
    image = bytearray(kernel.vmlinuz.read_bytes())
    image[btf_span(image).start] = 0
    bare = SimpleNamespace(**vars(kernel), command_line=kernel.command_line)
    bare.vmlinuz = tmp_path / "Image"
    bare.vmlinuz.write_bytes(image)
    raw = write_btf(kernel.name, tmp_path / "raw.btf")
    note = image.index(struct.pack("<3I4s", 4, 20, 3, b"GNU")) + 16
    with rig.PlainGuest(bare) as guest:
        assert_refused(guest, "CONFIG_DEBUG_INFO_BTF=y.*--btf")
        for file in raw, wrap_in_elf(raw, "vmlinux", image[note:note + 20]):
            [site] = inspect(guest, "--list", "vfs_read", "--btf", file)
            assert site["prototype"].startswith("ssize_t vfs_read(struct file *file, ")
        other = "arm64-trixie" if kernel.suite == "bookworm" else "arm64-bookworm"
        assert_refused(guest, "does not describe", "--btf", write_btf(other, tmp_path / "other"))
        assert_refused(guest, "build ID", "--btf", wrap_in_elf(raw, "rebuilt", bytes(range(20))))
        assert_refused(guest, "neither raw BTF nor", "--btf", bare.vmlinuz)
        assert_refused(guest, "No such file", "--btf", tmp_path / "missing")


@pytest.mark.long
@rig.on_kernels("arm64-trixie")
def test_the_types_of_a_close_flavour_are_refused(shared_guest, tmp_path):
    assert_refused(shared_guest, "does not describe", "--btf",
                   write_btf("arm64-trixie+16k", tmp_path / "16k.btf"))

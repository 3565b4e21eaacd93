"""Guests under KVM, on a host that tools/kvm-host provides: our own VMM's, and QEMU's."""

import contextlib
import json
import shlex
import shutil
import tempfile

from guest_images import cache, emulator

from .guest import Guest
from .process import CHECKOUT, DEADLINE, Process, RigError, short_folder, wait_until
from .qemu import MACHINES, Monitor
from .vmm import LaunchedGuest, of_type, read_jsonl, run

KVM_HOST = CHECKOUT / "tools/kvm-host"

# Becomes the command. An input line that starts with '@' is run on the host; any other is for the
# console.
WRAPPER = """
mkfifo /tmp/console-$$ && exec 3<&0
while IFS= read -r line; do
    case $line in
    @*) eval "${line#@}" </dev/null >/dev/null 2>&1 ;;
    *) printf '%s\\n' "$line" ;;
    esac
done <&3 >/tmp/console-$$ 2>&1 &
exec </tmp/console-$$ && rm /tmp/console-$$
exec "$@"
"""


def kvm_host(arch, *options):
    """The words before a command that is to run there, where the tests' files have their paths."""
    shares = [word for folder in (tempfile.gettempdir(), cache.root(), CHECKOUT)
              for word in ("--share", folder)]
    return [KVM_HOST, "--no-build", *shares, *options, arch, "--"]


def with_qemu(arch):
    """The words before a command there that is to find QEMU 10."""
    return ["sh", "-c", 'PATH=$0:$PATH; exec "$@"', emulator.ensure(arch)]


class OnKvmHost:
    """For a Guest whose process is a WRAPPER. Sockets do not reach out of its host."""

    def on_a_host(self, arch, options):
        self._host_folder = short_folder()
        return kvm_host(arch, "--qmp", self._host_folder / "qmp", *options)

    def describe_silence(self):
        """What the host is doing, if it is an emulated one."""
        looks = [run("--qmp", self._host_folder / "qmp", flag)
                 for flag in ("--dmesg", "--ps", "--stacks")]
        return "\n".join(look.stdout[-30000:] + look.stderr for look in looks)

    def close(self):
        super().close()
        shutil.rmtree(self._host_folder, ignore_errors=True)

    def host(self, command, timeout=DEADLINE):
        """The output of a one-line command that must succeed on the host.

        `$$` is the pid of the guest's process.
        """
        reply = self.folder / f"reply{next(self._numbers)}"
        self.send(f"@(eval {shlex.quote(command)}) >{reply}.new 2>&1; "
                  f"printf '\\n%d' $? >>{reply}.new; sync; mv {reply}.new {reply}")
        wait_until(lambda: reply.exists() or self.process.status is not None, command, timeout)
        if not reply.exists():
            raise RigError(f"the guest ended during {command}\n{self.process.report()}")
        output, _, status = reply.read_text().rpartition("\n")
        if int(status):
            raise RigError(f"status {status} on the host from {command}\n{output}")
        return output.removesuffix("\n")

    def vmmctl(self, *words):
        """Stands for `vmm.client()`. Returns its JSON lines."""
        self.vmm.wait_for_socket()
        program = shlex.join(["vmmctl", "--socket", str(self.vmm.socket)])
        try:
            output = self.host(f"{program} --json {shlex.join(map(str, words))}")
        except RigError as error:
            if "--stacks and --dmesg" not in str(error):
                raise
            state = self.host(f"{program} status; {program} stacks; {program} dmesg | tail -n 30")
            raise RigError(f"{error}\n{state}") from None
        return [json.loads(line) for line in output.splitlines() if line.startswith("{")]

    def put(self, path, data):
        self.load_disk_drivers()
        self.host("echo 1 >/proc/sys/vm/drop_caches")
        super().put(path, data)


class KvmGuest(OnKvmHost, LaunchedGuest):
    """A LaunchedGuest on our VMM, or on QEMU with KVM. `host_options` are for tools/kvm-host."""

    def __init__(self, kernel, *arguments, backend="kvm", host_options=(), **options):
        program = [*self.on_a_host(kernel.arch, host_options),
                   *(with_qemu(kernel.arch) if backend == "qemu" else []),
                   "sh", "-c", WRAPPER, "sh", "vmm", "--backend", backend]
        super().__init__(kernel, *arguments, program=program, **options)


class HostMonitor(Monitor):
    """A Monitor of a QEMU on the host, through the pipes `path`.in and `path`.out."""

    def __init__(self, guest, path):
        self._guest, self._path = guest, path
        self.call("qmp_capabilities")

    def request(self, message):
        return json.loads(self._guest.host(
            f"echo {shlex.quote(json.dumps(message))} >{self._path}.in; "
            """while read -r line; do case $line in '{"return"'* | '{"error"'*) """
            f"""printf %s "$line"; break; esac; done <{self._path}.out"""))


class HostVmm:
    """A vmm on the host that is attached to the guest, and serves `socket`."""

    def __init__(self, guest, arguments):
        self._guest = guest
        self._stem = stem = guest.folder / f"vmm{next(guest._numbers)}"
        self.socket, self.output = stem.with_suffix(".sock"), stem.with_suffix(".jsonl")
        command = shlex.join(map(str, ["vmm", "--qmp", guest.qmp, "--socket", self.socket,
                                       "-o", self.output, *arguments]))
        guest.host(f"touch {stem}.err; ({command} 2>>{stem}.err & echo $! >{stem}.pid; wait $!; "
                   f"echo $? >{stem}.status) >/dev/null 2>&1 &")
        guest.host(f"until sync; grep -q '^vmm: listening' {stem}.err; do "
                   f"[ ! -s {stem}.status ] || {{ cat {stem}.err; exit 1; }}; sleep 0.5; done")

    def wait_for_socket(self):
        """It has listened since it was made."""

    @property
    def stderr(self):
        return self._guest.host(f"cat {self._stem}.err")

    def events(self):
        return read_jsonl(self.output)

    def stop(self):
        """Returns the exit status."""
        stem = self._stem
        return int(self._guest.host(
            f"[ -s {stem}.status ] || kill $(cat {stem}.pid); "
            f"until [ -s {stem}.status ]; do sleep 0.2; done; cat {stem}.status"))


class KvmPlainGuest(OnKvmHost, Guest):
    """A guest of plain QEMU 10 with KVM and its default RAM. It has `qmp` and `monitor`."""

    def __init__(self, kernel, *, append="", host_options=(), qemu=()):
        super().__init__(kernel, 0)
        program, machine, _, console = MACHINES[kernel.arch]
        self.qmp, pipes = self.folder / "qmp", self.folder / "monitor"
        self.vmm = None
        self.process = Process(
            *self.on_a_host(kernel.arch, host_options), *with_qemu(kernel.arch),
            "sh", "-c", f"mkfifo {pipes}.in {pipes}.out{WRAPPER}", "sh",
            program, "-nodefaults", "-display", "none", "-accel", "kvm", "-cpu", "host",
            "-M", machine + (",gic-version=host" if kernel.arch == "arm64" else ""),
            "-smp", 2, "-m", "1G", "-kernel", kernel.vmlinuz, "-initrd", kernel.initrd,
            "-append", f"console={console} {kernel.command_line(append, False)}",
            "-serial", "stdio", "-qmp", f"unix:{self.qmp},server=on,wait=off",
            "-qmp", f"pipe:{pipes}", *qemu)
        self.wait_for_shell()
        self.monitor = HostMonitor(self, pipes)

    @contextlib.contextmanager
    def attached(self, *arguments):
        """Yields a HostVmm, which is also `vmm`. It must end with status 0 after the block."""
        self.vmm = HostVmm(self, arguments)
        try:
            yield self.vmm
        finally:
            status = self.vmm.stop()
        if status:
            raise RigError(f"status {status} from vmm:\n{self.vmm.stderr}")


@contextlib.contextmanager
def host_events(guest, name, event, condition="", in_any_process=False):
    """Counts a KVM tracepoint in the threads of the guest's process, in the host's own ftrace."""
    instance = f"/sys/kernel/tracing/instances/{name}-$$"
    threads = "echo" if in_any_process else "ls /proc/$$/task"
    guest.host(f"mkdir {instance} && cd {instance} && {threads} >set_event_pid && "
               f"echo '{condition or 0}' >events/kvm/{event}/filter && "
               f"echo 1 >events/kvm/{event}/enable")
    counted = []
    yield counted
    lines = guest.host(f"grep -hE '^(entries|overrun)' {instance}/per_cpu/*/stats; "
                       f"rmdir {instance}").splitlines()
    counted.append(sum(int(line.split()[1]) for line in lines))


@contextlib.contextmanager
def tracing(guest, *flags):
    """Yields a list that holds the tracer's events once the block has ended."""
    tracer = guest.vmmctl("trace", "--keep", "--trace", *flags)[0]["id"]
    events = []
    yield events
    guest.vmmctl("detach", tracer)

    def written():
        guest.host("sync")
        events[:] = [event for event in guest.vmm.events() if event.get("tracer") == tracer]
        return of_type(events, "summary")

    assert wait_until(written, "the summary")[0]["complete"]


def assert_every_call(events, workers, count):
    """Of `workload calls --count COUNT` on two vCPUs: in order, and timed by the guest's clock."""
    assert [worker["cpu"] for worker in workers] == [0, 1]
    assert len(of_type(events, "entry")) == 2 * count
    for worker in workers:
        calls = of_type(events, "entry", cpu=worker["cpu"], tid=worker["tid"])
        assert [call["args"] for call in calls] == [
            {"fd": worker["fd"], "offset": number, "count": worker["tid"]}
            for number in range(count)]
        assert worker["start_ns"] <= calls[0]["ts"] <= calls[-1]["ts"] <= worker["end_ns"]

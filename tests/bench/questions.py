"""What people really ask of a call, as Exotrace and its peers spell it."""

import contextlib
from dataclasses import dataclass

from measuring import Failure
from rig.bpf_tool import READY

# Debian 13's riscv64 kernel takes no kprobe on a function's callsite.
WITH_KPROBES = "arm64", "x86_64"


@contextlib.contextmanager
def bpftrace(guest, script):
    """In the Debian system. Its buffer holds a whole measurement. Yields a list for its output."""
    said = []
    guest.out("rm -f /tmp/out\n"
              f"BPFTRACE_PERF_RB_PAGES=2048 bpftrace -B none -f json -e '{READY}{script}' "
              ">/tmp/out 2>&1 &\n"
              """until grep -qs '"ready' /tmp/out || ! kill -0 $!; do sleep 0.2; done""")
    yield said
    output, status = guest.sh("kill $! && wait $!; ended=$?; tail -n 20 /tmp/out; (exit $ended)")
    if status:
        raise Failure(f"bpftrace has failed:\n{output}")
    said.append(output)


@dataclass
class Question:
    what: str
    call: str  # of the workload's bench
    function: str
    spec: dict
    share: str
    bpftrace: str
    fetch: str = ""  # of a kprobe event
    outcome: str = "delivered"

    @contextlib.contextmanager
    def asked(self, tracing, calls):
        """The shell that starts the workload may add a few."""
        with tracing.of(self.function, **self.spec) as tracer:
            yield
        if tracer[self.outcome] < calls:
            raise Failure(f"{self.what}: not {calls} calls {self.outcome}, but {tracer}")

    def of_bpftrace(self, guest):
        return bpftrace(guest, self.bpftrace.format(self.function))

    def kprobe(self, tracing):
        def offset(struct, member):
            return tracing.client.call(
                "guest.read", expr=f"(long)&((struct {struct} *)0)->{member}")["value"]

        return f"{self.function} " + self.fetch.format(inode=offset("file", "f_inode"),
                                                       number=offset("inode", "i_ino"))


STRING = Question("`--show` of a user string", "open", "do_sys_openat2", {"show": ["filename"]},
                  "1/3", 'fentry:{} {{ printf("%s\\n", str(args.filename)) }}',
                  "name=+0($arg2):ustring")
FIELD = Question("`--show` of a field two pointers deep", "pread", "vfs_read",
                 {"show": ["file->f_inode->i_ino"]}, "1/3",
                 'fentry:{} {{ printf("%d\\n", args.file->f_inode->i_ino) }}',
                 "number=+{number}(+{inode}($arg1)):u64")
STACK = Question("`--stack`", "pread", "vfs_read", {"stack": True}, "1/2",
                 "fentry:{} {{ @[kstack] = count() }}")
ALL = [
    STRING, FIELD, STACK,
    Question('Rejected by `comm == "x"`', "readahead", "ksys_readahead", {"if": 'comm == "x"'},
             "1/3", 'fentry:{} /comm == "x"/ {{ @ = count() }}', outcome="filtered"),
    Question("Rejected by a field of `current`", "readahead", "ksys_readahead",
             {"if": "current->prio == 7"}, "1/3",
             "fentry:{} /curtask->prio == 7/ {{ @ = count() }}", outcome="filtered"),
    Question("Rejected by a field of an argument", "pread", "vfs_read",
             {"if": "file->f_flags == 7"}, "1/3",
             "fentry:{} /args.file->f_flags == 7/ {{ @ = count() }}", outcome="filtered"),
    Question("`--hist duration`", "readahead", "ksys_readahead", {"hist": "duration"}, "1/3",
             "fentry:{0} {{ @start[tid] = nsecs }} fexit:{0} /@start[tid]/ "
             "{{ @ = hist(nsecs - @start[tid]); delete(@start[tid]) }}"),
    Question("`--by comm`", "readahead", "ksys_readahead", {"count": True, "by": ["comm"]}, "1/3",
             "fentry:{} {{ @[comm] = count() }}"),
]

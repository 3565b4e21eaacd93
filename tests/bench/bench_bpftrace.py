"""Guest instructions, beside bpftrace and strace in a whole Debian system."""

import statistics

import questions
import rig
from bench_instructions import ALL, UNIT, Counter
from bench_questions import LOAD, all_system_calls
from measuring import CALLS, FUNCTION, ICOUNT, Failure, attached
from rig.bpf_tool import maps_in
from table import Row

ARCHES = ["x86_64"]


def counted_by_bpftrace(guest, counter):
    with questions.bpftrace(guest, f"fentry:{FUNCTION} {{ @calls = count() }}") as said:
        added = counter.added()
    if maps_in(said[0]) != {"@calls": ALL}:
        raise Failure(f"bpftrace did not count {ALL} calls:\n{said[0]}")
    return added


def under_strace(guest, counter):
    line, = rig.parse_jsonl(guest.out("strace -o /dev/null workload bench "
                                      f"--call {counter.call} --count {CALLS} --rounds 2"))
    return line["ns_per_call"] - counter.untraced


def rows(arch):
    with rig.debian_guest(cpus=1, qemu=ICOUNT) as guest:
        counters = {call: Counter(guest, call) for call in LOAD}
        counter = counters["readahead"]
        with attached(guest) as tracing:
            yield Row("`--count`, Debian system", counter.delivering(tracing, count=True), UNIT,
                      "bpftrace", counted_by_bpftrace(guest, counter), share="1/5", at_most=25)
            for question in questions.ALL:
                counter = counters[question.call]
                yield Row(question.what, counter.added_by(question.asked(tracing, ALL)), UNIT,
                          "bpftrace", counter.added_by(question.of_bpftrace(guest)),
                          share=question.share)
            yield Row("`sys:*`", all_system_calls(tracing, counters), UNIT, "strace",
                      statistics.mean(under_strace(guest, each) for each in counters.values()),
                      share="1/20")

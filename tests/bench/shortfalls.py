"""Rows that are known to miss their target, each with the ratio to its peer that it must not pass.

docs/performance.md gives the reasons. A row that comes to meet its target leaves this table.
"""

SHORTFALLS = {
    ("instructions", "Entry with arguments"): {"x86_64": 0.11},
    ("instructions", "Entry and return"): {"x86_64": 0.095},
    ("questions", "`--show` of a field two pointers deep"): {"x86_64": 0.46},
    ("bpftrace", "`--show` of a field two pointers deep"): {"x86_64": 1.5},
    ("bpftrace", "Rejected by a field of an argument"): {"x86_64": 1.95},
    ("calls", "`--show` of a field two pointers deep, Debian system"): {"x86_64": 1.15},
    ("hypercall", "One that reads a string, private RAM"): {
        "arm64": 15, "riscv64": 6, "x86_64": 15},
    ("idle", "Host core used by an idle tracer, 64 possible CPUs"): {
        "arm64": 2, "riscv64": 2, "x86_64": 2},
    ("host", "Entries and returns to trace.dat"): {"host": 5.5},
}

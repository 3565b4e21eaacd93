"""The host's CPU time for a record, from the rings to a file. See host_rate.c."""

import subprocess
import tempfile

import rig
from table import Median, Row

ARCHES = ["host"]
RECORDS = 5_000_000
TURNS = 5


def rows(arch):
    with tempfile.TemporaryDirectory() as folder:
        results = [result for _ in range(TURNS) for ending in (".dat", ".raw", ".none", ".jsonl")
                   for result in rig.parse_jsonl(subprocess.check_output(
                       [rig.BUILD / "bench/host_rate", folder, str(RECORDS), ending], text=True))]

    def cost(kind, returns, parts=("user_ns", "system_ns")):
        return Median(sum(result[part] for part in parts) for result in results
                      if (result["format"], result["returns"]) == (kind, returns))

    for kind, name, share in ("dat", "trace.dat", "3"), ("jsonl", "JSON lines", None):
        for returns, what in (False, "Entries"), (True, "Entries and returns"):
            yield Row(f"{what} to {name}", cost(kind, returns), "ns", "a copy",
                      cost("raw", returns), share)
        yield Row(f"Allocations for {RECORDS:,} records to {name}",
                  max(result["allocations"] for result in results if result["format"] == kind),
                  "calls", at_most=RECORDS // 1000)
    yield Row("Entries and returns, with no output", cost("none", True), "ns", "a copy",
              cost("raw", True))
    yield Row("Entries and returns to trace.dat, the host kernel's part",
              cost("dat", True, ["system_ns"]), "ns", "a copy", cost("raw", True))

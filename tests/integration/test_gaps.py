"""Every format shows every kind of gap, and none that is not there."""

import json

import pytest

import rig
from rig import formats
from rig.process import CHECKOUT
from rig.replay import begin, entry, event, run

# The summary's key, its value, the words in text, the folded frame, the metric and its value.
GAPS = [
    ("lost", 12, "12 lost", "[lost]", "exotrace_lost_total", 12),
    ("missed_returns", 3, "3 without their return", "[missed_returns]",
     "exotrace_missed_returns_total", 3),
    ("muted_ns", 2_500_000_000, "muted for 2.5", "[muted]", "exotrace_muted_seconds_total", 2.5),
    ("absent_ns", 7_500_000_000, "without a guest for 7.5", "[absent]",
     "exotrace_absent_seconds_total", 7.5),
    ("unmatched", 2, "2 unmatched", "[unmatched]", "exotrace_unmatched_total", 2),
    ("unfit", 4, "4 unfit", "[unfit]", "exotrace_unfit_total", 4),
    ("damaged", 1, "1 damaged", "[damaged]", "exotrace_damaged_total", 1),
]
ENDINGS = ["txt", "jsonl", "dat", "perfetto.json", "folded", "prom"]
READ_AS_TEXT = {
    "txt": lambda path: path.read_text(),
    "dat": formats.report_text,
    "perfetto.json": lambda path: "\n".join(item["name"] for item in formats.perfetto(path)),
}


def gaps_in(path, ending):
    """The keys of the gaps that the format's own reader finds."""
    if ending in READ_AS_TEXT:
        text = READ_AS_TEXT[ending](path)
        found = {key for key, _, words, *_ in GAPS if words in text}
        assert ("INCOMPLETE" in text) == bool(found)
    elif ending == "jsonl":
        [summary] = rig.of_type(rig.read_jsonl(path), "summary")
        found = {key for key, size, *_ in GAPS if summary[key] == size}
        assert summary["complete"] == (not found)
    elif ending == "folded":
        found = {key for key, _, _, frame, *_ in GAPS if frame in formats.folded(path)}
    else:
        samples = formats.metrics(path)
        found = {key for key, *_, name, value in GAPS if formats.metric(samples, name) == [value]}
        assert formats.metric(samples, "exotrace_complete") == [not found]
    return found


@pytest.mark.parametrize("flight", [[], ["-f", "1024"]], ids=["direct", "flight"])
@pytest.mark.parametrize("gap", [None, *GAPS], ids=lambda gap: gap[0] if gap else "none")
def test_every_format_shows_every_gap(tmp_path, gap, flight):
    sizes = {gap[0]: gap[1]} if gap else {}
    paths = {ending: tmp_path / f"out.{ending}" for ending in ENDINGS}
    run([*begin(), entry("model_leaf", 1, times=50, every=1),
         event("summary", 60, delivered=50, **sizes)], *flight, *paths.values())
    assert {ending: gaps_in(path, ending) for ending, path in paths.items()} == {
        ending: set(sizes) for ending in ENDINGS}


def test_the_table_has_every_gap_of_a_summary(tmp_path):
    run([*begin(), event("summary", 1)], tmp_path / "out.jsonl")
    [summary] = rig.of_type(rig.read_jsonl(tmp_path / "out.jsonl"), "summary")
    others = {"hits", "delivered", "filtered", "in_flight", "complete"}
    keys = others | {key for key, *_ in GAPS}
    schema = json.loads((CHECKOUT / "proto/exotrace.schema.json").read_text())
    assert set(summary) - {"type", "tracer", "ts"} == keys
    assert set(schema["$defs"]["counters"]["properties"]) == keys


def test_what_the_flight_recorder_overwrote_shows_wherever_it_is_missing(tmp_path):
    paths = {ending: tmp_path / f"out.{ending}" for ending in ENDINGS}
    run([*begin(), entry("model_leaf", 1, times=50, every=1), event("summary", 60, delivered=50)],
        "-f", "1024", *paths.values())
    events = rig.read_jsonl(paths["jsonl"])
    missing = 50 - len(rig.of_type(events, "entry"))
    assert rig.of_type(events, "notice", kind="flight")[0]["count"] == missing
    for ending, read in READ_AS_TEXT.items():
        assert f"{missing} older events were overwritten" in read(paths[ending])
    assert formats.folded(paths["folded"])["[overwritten]"] == missing
    assert formats.metric(formats.metrics(paths["prom"]), "exotrace_calls_total") == [50]


def test_a_long_mute_is_wide_in_a_flame_graph(tmp_path):
    run([*begin({"by": ["fn"]}), event("sample", keys=["hot"], times=1000), event("aggregate"),
         event("summary", 1, delivered=1000, muted_ns=3600 * 10**9)], tmp_path / "out.folded")
    stacks = formats.folded(tmp_path / "out.folded")
    assert stacks["[muted]"] > stacks["hot"] == 1000

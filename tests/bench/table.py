"""The rows that the benchmarks yield, and their Markdown."""

import statistics
from dataclasses import dataclass
from fractions import Fraction
from typing import Optional

HEADER = "| What | CPU | Exotrace | Peer | Ratio | Target | Met |\n|---|---|--:|--:|--:|---|---|"
MISSED = "**no**"


class Median(float):
    """A figure that is printed with the least and the most of its rounds."""

    def __new__(cls, rounds):
        rounds = list(rounds)
        median = super().__new__(cls, statistics.median(rounds))
        median.spread = (min(rounds), max(rounds)) if len(rounds) > 1 else ()
        return median


def figure(value, unit):
    whole = abs(value) >= 100 or unit in ("instructions", "calls")
    digits = 0 if whole else 1 if abs(value) >= 10 else 2
    text, *spread = (f"{round(number, digits) + 0:,.{digits}f}"
                     for number in (value, *getattr(value, "spread", ())))
    return f"{text} {unit}" + (f" ({' to '.join(spread)})" if spread else "")


@dataclass
class Row:
    """`ours` and `theirs` are in `unit`. `at_most` bounds `ours`, and `share` the ratio. `peer`
    says whose figure `theirs` is."""

    what: str
    ours: float
    unit: str
    peer: str = ""
    theirs: Optional[float] = None
    share: Optional[str] = None
    at_most: Optional[float] = None
    held_at: Optional[float] = None  # see shortfalls.py

    def targets(self):
        """Each as its text and whether it is met."""
        if self.share:
            yield f"ratio ≤ {self.share}", self.ours <= self.theirs * Fraction(self.share)
        if self.at_most is not None:
            yield f"≤ {self.at_most:g}", self.ours <= self.at_most

    def verdict(self):
        if all(met for _, met in self.targets()):
            return "yes" if any(self.targets()) else ""
        if self.held_at and self.ours <= self.theirs * self.held_at:
            return f"short, within {self.held_at:g}"
        return MISSED

    def ratio(self):
        if not self.theirs or self.theirs < 0 or self.ours <= 0:
            return ""
        if self.ours > self.theirs / 2:
            return f"{self.ours / self.theirs:.2f}"
        return "1/" + figure(self.theirs / self.ours, "").strip()

    def markdown(self, arch):
        targets = ", ".join(text for text, _ in self.targets())
        theirs = "" if self.theirs is None else f"{self.peer}: {figure(self.theirs, self.unit)}"
        cells = [self.what, arch, figure(self.ours, self.unit), theirs, self.ratio(), targets,
                 self.verdict()]
        return f"| {' | '.join(cells)} |"

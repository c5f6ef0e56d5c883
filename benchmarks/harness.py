"""Runs contenders in turn, several times over, and compares them round by round."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

SLICE = 0.4  # seconds for which one contender runs in one round
ROUNDS = 9


@dataclass
class Row:
    """One workload. Each contender is a function that runs it once and returns a figure."""

    title: str
    unit: str
    contenders: dict[str, Callable[[], float]]  # ours first
    targets: dict[str, float] = field(default_factory=dict)  # by peer: how many times better we must be
    lower_is_better: bool = False
    rounds: int = ROUNDS
    ratios: dict[str, float] = field(default_factory=dict)  # by peer, once it has run

    def run(self):
        """Prints the medians, and returns the targets missed."""
        for contender in self.contenders.values():
            contender()  # connections, scripts and caches are warm for all alike
        figures = {name: [] for name in self.contenders}
        for turn in range(self.rounds):
            for name in list(figures)[:: -1 if turn % 2 else 1]:
                figures[name].append(self.contenders[name]())
        print(f"\n{self.title} ({self.unit})")
        ours, missed = next(iter(figures.values())), []
        for name, theirs in figures.items():
            median = statistics.median(theirs)
            line = f"  {name:<38}{median:>11,.{0 if median >= 100 else 2}f}"
            if theirs is not ours:
                ratios = [b / a if self.lower_is_better else a / b for a, b in zip(ours, theirs, strict=True)]
                ratio = self.ratios[name] = statistics.median(ratios)
                line += f"   ours {ratio:6.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
                if name in self.targets:
                    met = ratio >= self.targets[name]
                    line += f"   target {self.targets[name]:g}x {'met' if met else 'MISSED'}"
                    missed += [] if met else [f"{self.title}, against {name}"]
            print(line, flush=True)
        return missed


@dataclass
class Limits:
    """Figures with no peer. `measure` returns (label, figure, highest allowed or None) for each."""

    title: str
    measure: Callable[[], list[tuple[str, float, float | None]]]

    def run(self):
        print(f"\n{self.title}")
        missed = []
        for label, figure, limit in self.measure():
            line = f"  {label:<38}{figure:>11,.{0 if figure >= 100 else 2}f}"
            if limit is not None:
                line += f"   target {limit:g} or less {'met' if figure <= limit else 'MISSED'}"
                missed += [] if figure <= limit else [f"{self.title}: {label}"]
            print(line, flush=True)
        return missed


def rate(cycle, seconds=SLICE):
    """Calls of `cycle` per second."""
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        cycle()
        count += 1
    return count / elapsed


def require_no_overlap(holds):
    """`holds` are (entered, left) times on one name, from a clock that all processes share."""
    last_left = 0
    for entered, left in sorted(holds):
        if entered < last_left:
            raise SystemExit(f"two holds overlapped by {last_left - entered:.6f} s")
        last_left = left

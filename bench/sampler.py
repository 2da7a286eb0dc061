"""Takes samples, and notes how far apart the cores were during each."""

import sys
from collections import defaultdict
from typing import Optional, Sequence

import report
from harness.processes import Failure
from measures import Measure
from rig import Rig, Sample
from rows import MEASURES, Row


class Sampler:
    def __init__(self, rig: Rig, far_us: float) -> None:
        self.rig = rig
        self.far_us = far_us
        self.samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        self.cache_line_us: dict[str, list[float]] = defaultdict(list)
        self.failed: list[str] = []
        self.latest_reading: Optional[float] = None

    def take(self, measure: Measure) -> tuple[Sample, str]:
        before, self.latest_reading = self.latest_reading, None
        if not measure.by_distance:
            return measure.take(self.rig), report.ANY
        before = before or self.rig.limit("cache_line_latency").value
        sample = measure.take(self.rig)
        after = self.latest_reading = self.rig.limit("cache_line_latency").value
        cores = report.distance(before, after, self.far_us)
        self.cache_line_us[cores].append((before + after) / 2)
        return sample, cores

    def record(self, name: str) -> None:
        """A measure that fails is not tried again, and does not cost the others their results."""
        try:
            sample, cores = self.take(MEASURES[name])
            self.samples[name, cores].append(sample)
        except Failure as failure:
            print(f"{name}: {failure}", file=sys.stderr)
            self.failed.append(name)

    def take_rounds(self, rows: Sequence[Row], rounds: int) -> None:
        names = list(dict.fromkeys(name for row in rows for name in (row.name, row.reference)
                                   if name))
        for number in range(rounds):
            print(f"round {number + 1} of {rounds}", file=sys.stderr)
            for name in names:
                if number % MEASURES[name].every == 0 and name not in self.failed:
                    self.record(name)
            # Neither side of a comparison always goes first.
            names.reverse()

"""Measures anyverbs beside UCX and the machine's limits, interleaved."""

import argparse
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Sequence

import report
from harness.processes import Failure
from rig import Rig
from rows import MEASURES, ROWS, Row


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build directory")
    parser.add_argument("--samples", type=int, default=9, help="samples of each measure")
    parser.add_argument("--only", default=".", metavar="REGEX", help="picks rows by name")
    parser.add_argument("--far", type=float, default=0.15, metavar="MICROSECONDS",
                        help="the cache line latency from which cores count as far apart")
    arguments = parser.parse_args()
    if arguments.samples < 1:
        parser.error("--samples must be at least 1")
    try:
        arguments.rows = [row for row in ROWS if re.search(arguments.only, row.name)]
    except re.error as error:
        parser.error(f"--only: {error}")
    if not arguments.rows:
        parser.error("--only matches none of " + ", ".join(row.name for row in ROWS))
    return arguments


class Sampler:
    def __init__(self, rig: Rig, far_us: float) -> None:
        self.rig = rig
        self.far_us = far_us
        self.samples: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.cache_line_us: dict[str, list[float]] = defaultdict(list)

    def take(self, name: str) -> None:
        measure = MEASURES[name]
        if not measure.by_distance:
            self.samples[name, report.ANY].append(measure.take(self.rig))
            return
        before = self.rig.limit("cache_line_latency")
        value = measure.take(self.rig)
        after = self.rig.limit("cache_line_latency")
        cores = report.distance(before, after, self.far_us)
        self.samples[name, cores].append(value)
        self.cache_line_us[cores].append((before + after) / 2)

    def take_rounds(self, rows: Sequence[Row], rounds: int) -> None:
        names = list(dict.fromkeys(name for row in rows for name in (row.name, row.reference)
                                   if name))
        for number in range(1, rounds + 1):
            print(f"round {number} of {rounds}", file=sys.stderr)
            for name in names:
                self.take(name)
            # Neither side of a comparison always goes first.
            names.reverse()


def main() -> None:
    arguments = parse_arguments()
    sampler = Sampler(Rig(arguments.build), arguments.far)
    sampler.take_rounds(arguments.rows, arguments.samples)

    print(f"\n{report.table(arguments.rows, sampler.samples)}\n")
    print("Each figure is a median, with the number of its samples in brackets.")
    for cores, values in sorted(sampler.cache_line_us.items()):
        if cores == report.MOVED:
            print(f"Samples left out because the cores moved: {len(values)}")
        else:
            print(f"A cache line took {median(values):.3f} us between {cores} cores.")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))

"""Measures anyverbs beside UCX and the machine's limits, interleaved."""

import argparse
import re
import shutil
import sys
from pathlib import Path
from statistics import median

import chart
import report
from harness.processes import Failure
from rig import Rig
from rows import NEWER, ROWS, TABLES
from sampler import Sampler


def find_ucx(text: str) -> str:
    """Takes the program, its directory or its prefix."""
    path = Path(text).expanduser()
    for candidate in path, path / "ucx_perftest", path / "bin/ucx_perftest":
        if shutil.which(candidate.absolute()):
            return str(candidate.absolute())
    raise argparse.ArgumentTypeError(f"there is no ucx_perftest at {text}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build directory")
    parser.add_argument("--samples", type=int, default=5, help="samples of each measure")
    parser.add_argument("--only", default=".", metavar="REGEX",
                        help="picks rows by name; the chart is named `chart`")
    parser.add_argument("--newer-ucx", type=lambda text: text and find_ucx(text), default="",
                        metavar="PATH", help="a second ucx_perftest to compare with")
    parser.add_argument("--chart", default="", metavar="FILE", help="where to draw it, as SVG")
    parser.add_argument("--far", type=float, default=0.15, metavar="MICROSECONDS",
                        help="the cache line latency from which cores count as far apart")
    arguments = parser.parse_args()
    if arguments.samples < 1:
        parser.error("--samples must be at least 1")
    try:
        picks = re.compile(arguments.only).search
    except re.error as error:
        parser.error(f"--only: {error}")
    arguments.rows = [row for row in ROWS if picks(row.name) and
                      (arguments.newer_ucx or not (row.reference or "").startswith(NEWER))]
    if not picks("chart"):
        arguments.chart = ""
    if not arguments.rows and not arguments.chart:
        parser.error("--only matches none of " + ", ".join(dict.fromkeys(r.name for r in ROWS)))
    if arguments.chart and not Path(arguments.chart).parent.is_dir():
        parser.error(f"--chart: {Path(arguments.chart).parent} is not a directory")
    if arguments.chart and not shutil.which("gnuplot"):
        parser.error("the chart needs gnuplot")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    sampler = Sampler(Rig(arguments.build, arguments.newer_ucx), arguments.far)
    if arguments.rows:
        sampler.take_rounds(arguments.rows, arguments.samples)
        for title, rows in TABLES.items():
            if picked := [row for row in rows if row in arguments.rows]:
                print(f"\n### {title}\n\n{report.table(picked, sampler.samples)}")
        print("\nEach figure is a median, with the number of its samples in brackets.")
    for cores, values in sorted(sampler.cache_line_us.items()):
        if cores == report.MOVED:
            print(f"Samples left out because the cores moved: {len(values)}")
        else:
            print(f"A cache line took {median(values):.3f} us between {cores} cores.")
    if arguments.chart:
        sys.stdout.flush()
        chart.draw(sampler, Path(arguments.chart))
        print(f"The chart is in {arguments.chart}.")
    if sampler.failed:
        raise Failure("these failed: " + ", ".join(sampler.failed))


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))

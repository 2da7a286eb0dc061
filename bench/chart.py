"""Latency and bandwidth against message size, drawn by gnuplot."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Callable, NamedTuple, Optional

import report
from harness.processes import Failure
from measures import Measure, bandwidth, latency, limit, ucx_bandwidth, ucx_latency
from sampler import Sampler

SIZES = {8: "8", 128: "128", 2**11: "2 KiB", 2**14: "16 KiB", 2**17: "128 KiB", 2**20: "1 MiB"}
PATIENCE_SECONDS = 30


class Series(NamedTuple):
    title: str
    style: str
    # Each takes a size and a number of messages.
    latency: Optional[Callable[[int, int], Measure]]
    bandwidth: Callable[[int, int], Measure]


def ours(title: str, style: str, verb: str, options: str = "") -> Series:
    return Series(title, f"linespoints linewidth 2.5 {style}",
                  lambda size, count: latency(f"ib_{verb}_lat -s {size} -n {count // 8}", options),
                  lambda size, count: bandwidth(f"ib_{verb}_bw -s {size} -n {count}", options))


def ucx(title: str, style: str, newer: bool) -> Series:
    def arguments(test: str, size: int, count: int) -> str:
        return f"-t {test} -s {size} -n {count} -w {count // 10}"
    return Series(title, f"linespoints linewidth 1.5 {style}",
                  lambda size, count: ucx_latency(arguments("tag_lat", size, count // 8), newer,
                                                  with_p99=False),
                  lambda size, count: ucx_bandwidth(arguments("tag_bw", size, count), newer))


SERIES = (
    ours("SEND", "pointtype 7 linecolor '#0072b2'", "send"),
    ours("WRITE", "pointtype 5 linecolor '#56b4e9'", "write"),
    ours("WRITE, --zero-copy", "pointtype 13 linecolor '#009e73'", "write", "--zero-copy"),
    ucx("UCX, tagged", "pointtype 8 linecolor '#d55e00'", newer=False),
    Series("Limit: one kernel copy", "lines linewidth 1.5 dashtype 2 linecolor '#555555'",
           lambda size, _: limit("cross_memory_8", "us", str(size)),
           lambda size, _: limit("cross_memory_1m", "GB/s", str(size))),
    Series("Limit: memcpy on one core", "lines linewidth 1.5 dashtype 3 linecolor '#555555'",
           None, lambda size, _: limit("memcpy_1m", "GB/s", str(size))),
)
NEWER_UCX = ucx("Newer UCX, tagged", "pointtype 10 linecolor '#e69f00'", newer=True)

# For each series, a figure for each size.
Curves = dict[Series, dict[int, float]]


def take_point(sampler: Sampler, measure: Measure, cores: str) -> Optional[float]:
    """None if the cores would not stay at that distance."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        sample, seen = sampler.take(measure)
        if seen == cores:
            return sample.value
    return None


def take_curves(sampler: Sampler, cores: str) -> tuple[Curves, Curves]:
    latencies: Curves = {}
    bandwidths: Curves = {}
    for size, label in SIZES.items():
        print(f"chart: {label}", file=sys.stderr)
        count = min(400_000, 2**30 // size)
        for series in (*SERIES, NEWER_UCX) if sampler.rig.newer_ucx else SERIES:
            for curves, make in (latencies, series.latency), (bandwidths, series.bandwidth):
                figure = take_point(sampler, make(size, count), cores) if make else None
                if figure:
                    curves.setdefault(series, {})[size] = figure
    return latencies, bandwidths


def plot(curves: Curves, titled: bool, extra: str) -> str:
    parts = [f"'-' with {series.style} title '{series.title if titled else ''}'"
             for series in curves]
    data = "".join("".join(f"{size} {figure}\n" for size, figure in points.items()) + "e\n"
                   for points in curves.values())
    return f"plot {', '.join([*parts, extra])}\n{data}"


def script(latencies: Curves, bandwidths: Curves, cores: str, cache_line_us: float) -> str:
    ticks = ", ".join(f"'{label}' {size}" for size, label in SIZES.items())
    crossing = "with lines linewidth 1.5 dashtype 4 linecolor '#555555'"
    return f"""
set terminal svg size 960,480 font 'sans-serif,13' background 'white' noenhanced
set multiplot layout 1,2 margins 0.09,0.97,0.28,0.9 spacing 0.1
set logscale xy
set xrange [{min(SIZES) / 1.5}:{max(SIZES) * 1.5}]
set xtics nomirror ({ticks})
set ytics nomirror
set border 3
set grid linetype 1 linecolor '#e4e4e4'
set pointsize 0.7
set xlabel 'Message size'
set title 'Median latency, {cores} cores (lower is better)'
set ylabel 'Microseconds, one way' offset 1.5
{plot(latencies, False, f"{cache_line_us} {crossing} notitle")}
set title 'Bandwidth, {cores} cores (higher is better)'
set ylabel 'GB/s' offset 2.5
set key at screen 0.53,0.01 center bottom maxrows 3 Left reverse
{plot(bandwidths, True, f"keyentry {crossing} title 'Limit: a cache line crossing'")}
unset multiplot
"""


def render(text: str, path: Path) -> None:
    drawn = subprocess.run(["gnuplot"], input=text, capture_output=True, text=True, check=False)
    if drawn.returncode != 0:
        raise Failure(f"gnuplot failed:\n{drawn.stderr}")
    path.write_text(drawn.stdout)


def draw(sampler: Sampler, path: Path) -> None:
    """At the distance that the cores have had most often."""
    sampler.take(limit("cache_line_latency", "us"))
    readings = sampler.cache_line_us
    cores = max((report.NEAR, report.FAR), key=lambda seen: len(readings.get(seen, ())))
    latencies, bandwidths = take_curves(sampler, cores)
    render(script(latencies, bandwidths, cores, median(readings[cores] or [0])), path)

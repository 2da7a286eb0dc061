"""Reads the result tables of perftest's programs."""

import re

LATENCY_COLUMNS = ("bytes", "iterations", "min_us", "max_us", "median_us", "mean_us", "stdev_us",
                   "p99_us", "p99.9_us")
# perftest writes MB/sec, and means 2^20 bytes.
BANDWIDTH_COLUMNS = ("bytes", "iterations", "peak_mib_s", "mean_mib_s", "million_messages_s")


def results(output: str) -> list[dict[str, float]]:
    """One row for each message size."""
    columns = LATENCY_COLUMNS if "t_typical" in output else BANDWIDTH_COLUMNS
    rows = re.findall(r"^ *\d+\s+\d+\s.*$", output, re.MULTILINE)
    return [dict(zip(columns, map(float, row.split()))) for row in rows]

"""Turns samples into a table that compares like with like."""

import operator
from statistics import median
from typing import Iterator, Mapping, Optional, Sequence

from rows import MEASURES, Row

NEAR, FAR, MOVED, ANY = "near", "far", "moved", "any"
RELATIONS = {"<=": operator.le, ">=": operator.ge}
HEADINGS = ("row", "cores", "anyverbs", "reference", "", "ratio", "target", "")

# Values by the measure's name and the distance between the cores.
Samples = Mapping[tuple[str, str], Sequence[float]]


def distance(before_us: float, after_us: float, far_us: float) -> str:
    if (before_us < far_us) != (after_us < far_us):
        return MOVED
    return NEAR if before_us < far_us else FAR


def summary(name: str, values: Sequence[float]) -> str:
    return f"{median(values):.3g} {MEASURES[name].unit} ({len(values)})" if values else "-"


def verdict(row: Row, figure: Optional[float]) -> list[str]:
    if not row.relation:
        return ["", ""]
    target = f"{row.relation} {row.bound:g}"
    if figure is None:
        return [target, "not compared"]
    return [target, "holds" if RELATIONS[row.relation](figure, row.bound) else "MISSED"]


def cells(row: Row, cores: str, samples: Samples) -> list[str]:
    ours = samples.get((row.name, cores), ())
    figure = median(ours) if ours else None
    comparison = ["", "", ""]
    if row.reference:
        theirs = samples.get((row.reference, cores), ())
        figure = figure / median(theirs) if figure is not None and theirs else None
        comparison = [row.reference, summary(row.reference, theirs),
                      "-" if figure is None else f"{figure:.2f}"]
    return [row.name, cores, summary(row.name, ours), *comparison, *verdict(row, figure)]


def lines(rows: Sequence[Row], samples: Samples) -> Iterator[list[str]]:
    for row in rows:
        seen = [cores for cores in (NEAR, FAR, ANY) if (row.name, cores) in samples]
        for cores in seen or ["-"]:
            yield cells(row, cores, samples)


def table(rows: Sequence[Row], samples: Samples) -> str:
    grid = [list(HEADINGS), *lines(rows, samples)]
    widths = [max(map(len, column)) for column in zip(*grid)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in grid)

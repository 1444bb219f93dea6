"""Lays out the record over time. Positions are percentages, so the chart fits any width and its text keeps its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness.leaderboard.store.rankings import Milestone

_MARGIN = 0.12
_MAX_TICKS = 5
_MAX_POINTS = 200


@dataclass(frozen=True)
class Step:
    """A record, from when it was set (`x`) until it was broken (`next_x`), and the drop from the one before."""

    milestone: Milestone
    x: float
    next_x: float
    y: float
    previous_y: float


@dataclass(frozen=True)
class Chart:
    steps: list[Step]
    ticks: list[tuple[float, float]]
    marks: list[tuple[str, float, float]]
    start: float
    end: float


def lay_out(records: Sequence[Milestone], marks: dict[str, float | None], end: float) -> Chart:
    """On a logarithmic scale of time taken. `marks` are levels to show beside the records, by their label."""
    records = [records[0], *records[1:][-_MAX_POINTS:]]
    levels = {label: level for label, level in marks.items() if level}
    logs = [math.log10(value) for value in (*(record.score_ns for record in records), *levels.values())]
    margin = max(_MARGIN * (max(logs) - min(logs)), 0.05)
    bottom, top = min(logs) - margin, max(logs) + margin
    start = min(record.created_at for record in records)
    end = max(end, start + 60, *(record.created_at for record in records))

    def y(nanoseconds: float) -> float:
        return round(100 * (top - math.log10(nanoseconds)) / (top - bottom), 2)

    xs = [round(100 * (record.created_at - start) / (end - start), 2) for record in records]
    ys = [y(record.score_ns) for record in records]
    steps = [Step(*parts) for parts in zip(records, xs, [*xs[1:], 100], ys, [ys[0], *ys[:-1]], strict=True)]
    ticks = [(value, y(value)) for value in _round_values(10**bottom, 10**top)]
    return Chart(steps, ticks, [(label, level, y(level)) for label, level in levels.items()], start, end)


def _round_values(low: float, high: float) -> list[float]:
    decades = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    values: list[float] = []
    for digits in ((1,), (1, 3), (1, 2, 5), range(1, 10), [tenths / 10 for tenths in range(10, 100)]):
        values = [value for decade in decades for digit in digits if low <= (value := digit * 10.0**decade) <= high]
        if len(values) >= 3:
            break
    return values[:: math.ceil(len(values) / _MAX_TICKS) or 1]

"""A sweep's figures: each submission's latency, bandwidth and peak memory at each value of one key."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from harness.report import CaseReport, Report
from harness.views.figures import duration, size, three_digits
from harness.views.text import spreadsheet_cell


@dataclass(frozen=True)
class Metric:
    title: str
    of: Callable[[CaseReport], float | None]
    words: Callable[[float], str]


def _bandwidth(case: CaseReport) -> float | None:
    return case.payload_bytes / case.time_ns if case.payload_bytes and case.time_ns else None


LATENCY = Metric("Latency", lambda case: case.time_ns, duration)
METRICS = (
    LATENCY,
    Metric("Bandwidth", _bandwidth, lambda rate: f"{three_digits(rate)} GB/s"),
    Metric("Peak memory of a rank", lambda case: case.peak_memory_bytes, size),
)


@dataclass(frozen=True)
class Sweep:
    """A report has one case for each value, up to its first failure."""

    key: str
    values: Sequence[str]
    reports: Sequence[Report]

    def series(self, metric: Metric) -> Iterator[tuple[str, list[float | None]]]:
        for report in self.reports:
            yield report.submission.name, self._padded([metric.of(case) for case in report.cases])
        limits = self._padded([case.limit_ns for case in max((r.cases for r in self.reports), key=len)])
        if metric is LATENCY and any(limits):
            yield "limit", limits

    def as_csv(self) -> str:
        figures = ("time_ns", "spread_ns", "limit_ns", "payload_bytes", "peak_memory_bytes")
        writer = csv.writer(text := io.StringIO())
        writer.writerow(["submission", spreadsheet_cell(self.key), "hardware", "verdict", *figures, "gb_per_s"])
        for report in self.reports:
            for value, case in zip(self.values, report.cases, strict=False):
                names = (report.submission.name, value, report.hardware.key, case.verdict.value)
                writer.writerow([*map(spreadsheet_cell, names), *(getattr(case, f) for f in figures), _bandwidth(case)])
        return text.getvalue()

    def _padded(self, points: list[float | None]) -> list[float | None]:
        return [*points, *[None] * (len(self.values) - len(points))]

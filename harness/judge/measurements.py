"""Gathers a case's samples over launches, and writes the figures into the report."""

import statistics as stdlib_statistics
from dataclasses import dataclass, field

from harness.judge import statistics
from harness.judge.team import Timing
from harness.report import CaseReport, Report


@dataclass(frozen=True)
class Sample:
    phases: dict[str, Timing]
    limit_ns: float | None
    payload_bytes: int | None
    empty_gap_ns: int | None


@dataclass
class Measurements:
    result: CaseReport
    launches: list[list[Sample]] = field(default_factory=list)

    def add_launch(self, samples: list[Sample]) -> None:
        self.launches.append(samples)
        result, median = self.result, statistics.median_of_launches
        totals = [[sum(t.inner_ns for t in s.phases.values()) for s in launch] for launch in self.launches]
        result.samples_ns = totals
        result.time_ns = median(totals)
        result.spread_ns = statistics.spread(totals)
        result.interval_ns = statistics.interval(totals)
        result.outer_ns = median([[sum(t.outer_ns for t in s.phases.values()) for s in each] for each in self.launches])
        result.phases_ns = {
            name: median([[sample.phases[name].inner_ns for sample in launch] for launch in self.launches])
            for name in samples[0].phases
        }
        limits = [[s.limit_ns for s in launch if s.limit_ns is not None] for launch in self.launches]
        result.limit_ns = median(limits) if all(limits) else None
        gaps = [s.empty_gap_ns for launch in self.launches for s in launch if s.empty_gap_ns is not None]
        result.empty_gap_ns = median([gaps]) if gaps else None
        payloads = [s.payload_bytes for launch in self.launches for s in launch if s.payload_bytes is not None]
        result.payload_bytes = stdlib_statistics.median_low(payloads) if payloads else None


def write_score(report: Report, ranking_by: str) -> None:
    average = stdlib_statistics.fmean if ranking_by == "mean" else statistics.geometric_mean
    timed = [(case.time_ns, case.interval_ns) for case in report.cases if case.time_ns and case.interval_ns]
    if timed:
        report.score_ns = average([time for time, _ in timed])
        report.score_interval_ns = [average([ends[side] for _, ends in timed]) for side in (0, 1)]

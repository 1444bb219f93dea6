"""Renders reports for a terminal."""

import math

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.cli.text import duration, harmless, one_line, ratio, three_digits
from harness.judge.noise import timed_cases
from harness.judge.statistics import geometric_mean
from harness.report import Report, Verdict
from harness.views import tables

_STYLES = {Verdict.PASS: "green", Verdict.UNSUPPORTED: "yellow", Verdict.FAULT: "yellow"}


def show_report(console: Console, report: Report) -> None:
    console.print()
    if timed_cases(report):
        console.print(_timing_table(report))
    elif report.cases:
        console.print(_check_table(report))
    show_verdict(console, report)


def show_table(console: Console, content: tables.Table | None) -> None:
    if content:
        console.print(f"\n{one_line(content.title)}", style="bold")
        table = new_table(*map(one_line, content.headers))
        for row in content.rows:
            table.add_row(*map(one_line, row))
        console.print(table)


def show_verdict(console: Console, report: Report) -> None:
    if report.detail:
        console.print(harmless(report.detail).rstrip() + "\n", soft_wrap=True)
    headline = Text.assemble((report.verdict.value.upper(), f"bold {_style(report.verdict)}"), " ")
    console.print(headline + one_line(report.message), soft_wrap=True)
    if report.score_ns and report.score_interval_ns:
        low, high = map(duration, report.score_interval_ns)
        empty = duration(report.empty_call_ns)
        console.print(f"score {duration(report.score_ns)} ({low} to {high}); an empty call takes {empty}")
    for caveat in report.caveats:
        console.print(f"note: {one_line(caveat)}", style="dim", soft_wrap=True)
    for flag in report.flags:
        console.print(Text.assemble(("flagged for review: ", "yellow"), one_line(flag)), soft_wrap=True)
    if report.reproduce:
        console.print(f"reproduce: {one_line(report.reproduce)}", soft_wrap=True)


def new_table(first: str, *figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for header in figures:
        table.add_column(header, justify="right", overflow="fold")
    return table


def _check_table(report: Report) -> Table:
    table = new_table("case", "rounds", "verdict")
    for case in report.cases:
        table.add_row(one_line(case.name), str(case.checked_rounds), Text(case.verdict.value, _style(case.verdict)))
    return table


def _timing_table(report: Report) -> Table:
    cases = timed_cases(report)
    phases = list(cases[0].phases_ns) if len(cases[0].phases_ns) > 1 else []
    table = new_table("case", *phases, "time", "spread", "GB/s", "limit", "÷ limit")
    for case in cases:
        assert case.time_ns is not None
        table.add_row(
            one_line(case.name),
            *(duration(case.phases_ns.get(phase)) for phase in phases),
            duration(case.time_ns),
            f"±{(case.spread_ns or 0) / case.time_ns:.1%}",
            three_digits(case.payload_bytes / case.time_ns) if case.payload_bytes else "–",
            duration(case.limit_ns),
            ratio(case.time_ns, case.limit_ns),
        )
    if report.score_ns:
        limits = [case.limit_ns for case in cases if case.limit_ns]
        limit = geometric_mean(limits) if len(limits) == len(cases) else None
        figures = duration(report.score_ns), "", "", duration(limit), ratio(report.score_ns, limit)
        table.add_row(score_name(report), *[""] * len(phases), *figures, style="bold")
    return table


def score_name(report: Report) -> str:
    times = [case.time_ns for case in report.cases if case.time_ns]
    return "geometric mean" if math.isclose(report.score_ns or 0, geometric_mean(times)) else "mean"


def _style(verdict: Verdict) -> str:
    return _STYLES.get(verdict, "red")

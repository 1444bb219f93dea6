"""Writes a run's reports into the files that were asked for, and shows them."""

import json
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from harness.catalog.cases import CaseBook
from harness.catalog.problems import find_problem
from harness.catalog.shapes import load_shapes
from harness.cli import comparing, files
from harness.cli.results import show_report, show_table
from harness.cli.text import one_line
from harness.errors import InputError
from harness.judge.noise import timed_cases
from harness.judge.request import Request
from harness.report import FORMAT, Report
from harness.views import tables


@dataclass(frozen=True)
class Outputs:
    """Only a profile has a trace."""

    json: Path | None = None
    html: Path | None = None
    trace: Path | None = None

    def check_writable(self) -> None:
        for path in (self.json, self.html, self.trace):
            if path:
                files.check_writable(path)


def present(console: Console, request: Request, contenders: list[comparing.Contender], outputs: Outputs) -> int:
    """Returns the exit code. The files come first, so that a closed pipe loses nothing."""
    reports = [contender.report for contender in contenders]
    first = reports[0]
    write_json(outputs.json, reports)
    if outputs.trace and first.trace:
        files.write(outputs.trace, json.dumps(first.trace), overwrite=True)
    projections = _projections(request, first) if outputs.html or outputs.trace else []
    if outputs.html:
        from harness.views.pages import report_page

        more = [comparing.comparison_table(contenders), comparing.memory_table(contenders), *projections]
        files.write(outputs.html, report_page([each.label for each in contenders], reports, more), overwrite=True)

    if len(reports) > 1:
        comparing.show_comparison(console, contenders)
    else:
        if outputs.trace:
            _show_profile(console, first, projections)
        show_report(console, first)
    if outputs.trace and first.trace:
        console.print(one_line(f"Wrote {outputs.trace}, which opens in Perfetto."), soft_wrap=True)
    if outputs.html:
        console.print(one_line(f"Wrote {outputs.html}."), soft_wrap=True)
    return max(report.verdict.exit_code for report in reports)


def write_json(path: Path | None, reports: list[Report]) -> None:
    if path:
        documents = [report.to_json() for report in reports]
        document = {"format": FORMAT, "reports": documents} if len(reports) > 1 else documents[0]
        files.write(path, json.dumps(document, indent=2) + "\n", overwrite=True)


def _show_profile(console: Console, report: Report, projections: list[tables.Table | None]) -> None:
    for case in report.cases:
        for table in tables.profile_tables(case):
            show_table(console, table)
    for projection in projections:
        show_table(console, projection)


def _projections(request: Request, report: Report) -> list[tables.Table | None]:
    from harness.judge.projection import beside_published

    if (own := tables.projection(timed_cases(report) or report.cases)) is None:
        return []
    try:
        book = CaseBook(find_problem(str(request.problem or report.problem)), load_shapes())
        return [own, tables.published(beside_published(book, report.seed))]
    except InputError:
        # A saved report's problem may not be here, and the published shapes may not fit into memory.
        return [own]

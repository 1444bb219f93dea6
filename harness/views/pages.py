"""Self-contained HTML pages: no script, and nothing that is fetched."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from harness.judge.noise import timed_cases
from harness.report import Report
from harness.views import figures, lanes, scores, tables
from harness.views.axes import LogAxis
from harness.views.sweep import METRICS, Sweep
from harness.views.text import sentence

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"duration": figures.duration, "size": figures.size, "ratio": figures.ratio, "sentence": sentence}
_templates.globals |= {
    "scores": scores,
    "tables": tables,
    "lanes": lanes,
    "timed_cases": timed_cases,
    "axis_around": LogAxis.around,
}


def report_page(labels: Sequence[str], reports: Sequence[Report], more: Sequence[tables.Table | None]) -> str:
    """The first of `more` goes at the top, and the rest at the end."""
    by_case: dict[str, list[tuple[int, object]]] = {}
    for colour, report in enumerate(reports):
        for case in timed_cases(report):
            by_case.setdefault(f"{case.name}\n{case.spec}", []).append((colour, case))
    entries = list(zip(labels, reports, strict=True))
    return _templates.get_template("report.html").render(entries=entries, cases=list(by_case.values()), more=more)


def sweep_page(sweep: Sweep) -> str:
    entries = [(report.submission.name, report) for report in sweep.reports]
    return _templates.get_template("sweep.html").render(entries=entries, sweep=sweep, metrics=METRICS)

"""The commands that run ranks: test, benchmark, leaderboard, profile and compare."""

import contextlib
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from harness.catalog.cases import CaseBook
from harness.catalog.problems import find_problem
from harness.catalog.shapes import load_shapes
from harness.cli import comparing as comparison
from harness.cli import files
from harness.cli.progress import Progress
from harness.cli.results import show_report, show_table
from harness.cli.text import make_console, one_line
from harness.cli.watching import watch as keep_testing
from harness.errors import InputError
from harness.judge.evaluate import evaluate
from harness.judge.noise import timed_cases
from harness.judge.request import Request
from harness.ranks.caps import Caps
from harness.report import FORMAT, Mode, Report
from harness.views import tables

DEFAULT_TRACE = Path("trace.json")
SUBMISSION_HELP = "A .py file, a folder with submission.py, or the name of a shipped kernel."
ProblemOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A name or a folder. Default: the #!POPCORN line, else all2all.")
]
SuiteOption = Annotated[str | None, typer.Option(metavar="NAME", help="A suite from `list`.")]
CaseOption = Annotated[
    list[str] | None, typer.Option(metavar="SPEC", help="'model: DeepSeek-V3; max_num_tokens: 64'. Repeatable.")
]
ShapesOption = Annotated[Path | None, typer.Option(metavar="FILE", help="More models and suites, like shapes.yaml.")]
DeviceOption = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda, rocm, or emulated to force that.")]
SeedOption = Annotated[int | None, typer.Option(metavar="N", help="Of values and routing. Default: fresh.")]
TimeoutOption = Annotated[float | None, typer.Option(metavar="SECONDS", help="Per case, building aside.")]
SandboxOption = Annotated[bool, typer.Option("--sandbox", help="Confine the ranks with bubblewrap.")]
JsonOption = Annotated[Path | None, typer.Option("--json", metavar="PATH", help="Write the report.")]
HtmlOption = Annotated[Path | None, typer.Option(metavar="PATH", help="Write a self-contained page with charts.")]


def run_command(mode: Mode, comparing: bool = False) -> Callable[..., None]:
    name = "compare" if comparing else mode.value
    takes = {
        "--watch": mode == Mode.TEST,
        "--html": mode != Mode.TEST,
        "--trace": mode == Mode.PROFILE,
        "--rocprof": mode == Mode.PROFILE,
        "--max-slowdown": comparing,
    }
    arguments = typer.Argument(
        metavar="SUBMISSION..." if comparing else "SUBMISSION",
        help=SUBMISSION_HELP + " Or a saved .json report." * comparing,
    )

    def command(
        submissions: Annotated[list[str], arguments],
        problem: ProblemOption = None,
        device: DeviceOption = "auto",
        suite: SuiteOption = None,
        case: CaseOption = None,
        shapes: ShapesOption = None,
        world_size: Annotated[int | None, typer.Option(metavar="N", help="Ranks for every case, 1 to 8.")] = None,
        seed: SeedOption = None,
        timeout: TimeoutOption = None,
        fuzz: Annotated[
            int, typer.Option(metavar="N", help="Draw N more cases, and shrink a failure.", hidden=mode != Mode.TEST)
        ] = 0,
        watch: Annotated[
            bool,
            typer.Option("--watch", help="Again on every save, the failing case first.", hidden=not takes["--watch"]),
        ] = False,
        sandbox: SandboxOption = False,
        max_memory: Annotated[
            float | None,
            typer.Option(metavar="GIB", min=0.25, max=1e6, help="For all ranks. Default: 85% of what is free."),
        ] = None,
        json_path: JsonOption = None,
        html: Annotated[
            Path | None, typer.Option(metavar="PATH", help="Write a page with charts.", hidden=not takes["--html"])
        ] = None,
        trace: Annotated[
            Path | None,
            typer.Option(
                metavar="PATH",
                help=f"The timeline, for Perfetto. Default: {DEFAULT_TRACE}.",
                hidden=not takes["--trace"],
            ),
        ] = None,
        rocprof: Annotated[
            Path | None,
            typer.Option(
                metavar="FOLDER", help="Wrap each rank in rocprofv3, which writes there.", hidden=not takes["--rocprof"]
            ),
        ] = None,
        max_slowdown: Annotated[
            float | None,
            typer.Option(
                metavar="PERCENT",
                help="Exit 1 if a score is slower than the first by more than this, and than the noise.",
                hidden=not takes["--max-slowdown"],
            ),
        ] = None,
    ) -> None:
        for option, value in zip(takes, (watch or None, html, trace, rocprof, max_slowdown), strict=True):
            if value is not None and not takes[option]:
                raise InputError(f"{name} does not take {option}")
        if not comparing and len(submissions) > 1:
            raise InputError(f"{name} takes one submission; `compare` takes several")
        if max_slowdown is not None and not 0 <= max_slowdown < 1e9:
            raise InputError("--max-slowdown takes a percentage of at least 0")
        if watch and json_path:
            raise InputError("--watch writes no report; leave --json out")
        trace = (trace or DEFAULT_TRACE) if mode == Mode.PROFILE else None
        for path in filter(None, (json_path, html, trace)):
            files.check_writable(path)
        request = Request(
            submissions=submissions,
            mode=mode,
            problem=problem,
            device=device,
            suite=suite,
            cases=case or (),
            shapes=shapes,
            world_size=world_size,
            seed=seed,
            timeout=timeout,
            fuzz=fuzz,
            sandbox=sandbox,
            caps=Caps(memory_bytes=int(max_memory * 2**30) if max_memory and max_memory > 0 else None),
            timeline=html is not None,
            rocprof=rocprof,
        )
        console = make_console()
        if watch:
            keep_testing(console, request)
        run = functools.partial(evaluate_with_progress, console)
        if comparing:
            contenders = comparison.gather(request, run)
        else:
            contenders = [comparison.Contender(report.submission.name, report) for report in run(request)]
        raise typer.Exit(_present(console, request, contenders, json_path, html, trace, max_slowdown))

    return command


def evaluate_with_progress(console: Console, request: Request) -> list[Report]:
    with contextlib.closing(Progress(console)) as progress:
        return evaluate(request, progress)


def write_json(path: Path | None, reports: list[Report]) -> None:
    if path:
        documents = [report.to_json() for report in reports]
        document = {"format": FORMAT, "reports": documents} if len(reports) > 1 else documents[0]
        files.write(path, json.dumps(document, indent=2) + "\n", overwrite=True)


def _present(
    console: Console,
    request: Request,
    contenders: list[comparison.Contender],
    json_path: Path | None,
    html: Path | None,
    trace: Path | None,
    max_slowdown: float | None,
) -> int:
    """The files come first, so that a closed pipe loses nothing."""
    reports = [contender.report for contender in contenders]
    first = reports[0]
    write_json(json_path, reports)
    if trace and first.trace:
        files.write(trace, json.dumps(first.trace), overwrite=True)
    projections = _projections(request, first) if html or request.mode == Mode.PROFILE else []
    if html:
        from harness.views.pages import report_page

        more = [comparison.comparison_table(contenders), comparison.memory_table(contenders), *projections]
        files.write(html, report_page([each.label for each in contenders], reports, more), overwrite=True)
    if len(reports) > 1:
        comparison.show_comparison(console, contenders)
    else:
        for table in (t for case in first.cases for t in tables.profile_tables(case)) if trace else ():
            show_table(console, table)
        for projection in projections if trace else ():
            show_table(console, projection)
        show_report(console, first)
    if trace and first.trace:
        console.print(one_line(f"Wrote {trace}, which opens in Perfetto."), soft_wrap=True)
    if html:
        console.print(one_line(f"Wrote {html}."), soft_wrap=True)
    objections = [] if max_slowdown is None else comparison.slowdowns(contenders, max_slowdown)
    for objection in objections:
        console.print(one_line(objection), style="bold red", soft_wrap=True)
    return max(int(bool(objections)), *(report.verdict.exit_code for report in reports))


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

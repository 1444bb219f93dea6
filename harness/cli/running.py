"""The commands that run ranks: test, benchmark, leaderboard and compare."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from harness.cli import files
from harness.cli.progress import Progress
from harness.cli.results import show_comparison, show_report
from harness.cli.text import make_console
from harness.errors import InputError
from harness.judge.evaluate import evaluate
from harness.judge.request import Request
from harness.ranks.caps import Caps
from harness.report import FORMAT, Mode

SUBMISSION_HELP = "A .py file, a folder with submission.py, or the name of a shipped kernel."
ProblemOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A name or a folder. Default: the #!POPCORN line, else all2all.")
]
SuiteOption = Annotated[str | None, typer.Option(metavar="NAME", help="A suite from `list`.")]
CaseOption = Annotated[
    list[str] | None, typer.Option(metavar="SPEC", help="'model: DeepSeek-V3; max_num_tokens: 64'. Repeatable.")
]
ShapesOption = Annotated[Path | None, typer.Option(metavar="FILE", help="More models and suites, like shapes.yaml.")]


def run_command(mode: Mode, comparing: bool = False) -> Callable[..., None]:
    def command(
        submissions: Annotated[
            list[str], typer.Argument(metavar="SUBMISSION..." if comparing else "SUBMISSION", help=SUBMISSION_HELP)
        ],
        problem: ProblemOption = None,
        device: Annotated[
            str, typer.Option(metavar="NAME", help="auto, cpu, cuda, rocm, or emulated to force that.")
        ] = "auto",
        suite: SuiteOption = None,
        case: CaseOption = None,
        shapes: ShapesOption = None,
        world_size: Annotated[int | None, typer.Option(metavar="N", help="Ranks for every case, 1 to 8.")] = None,
        seed: Annotated[int | None, typer.Option(metavar="N", help="Of values and routing. Default: fresh.")] = None,
        timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Per case, building aside.")] = None,
        fuzz: Annotated[
            int, typer.Option(metavar="N", help="Draw N more cases, and shrink a failure.", hidden=mode != Mode.TEST)
        ] = 0,
        sandbox: Annotated[bool, typer.Option("--sandbox", help="Confine the ranks with bubblewrap.")] = False,
        max_memory: Annotated[
            float | None,
            typer.Option(metavar="GIB", min=0.25, max=1e6, help="For all ranks. Default: 85% of what is free."),
        ] = None,
        json_path: Annotated[Path | None, typer.Option("--json", metavar="PATH", help="Write the report.")] = None,
    ) -> None:
        if comparing and len(submissions) < 2:
            raise InputError("compare needs at least two submissions")
        if not comparing and len(submissions) > 1:
            raise InputError(f"{mode.value} takes one submission; `compare` takes several")
        if json_path:
            files.check_writable(json_path)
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
        )
        raise typer.Exit(_run(request, json_path))

    return command


def _run(request: Request, json_path: Path | None) -> int:
    console = make_console()
    with contextlib.closing(Progress(console)) as progress:
        reports = evaluate(request, progress)
    try:
        if len(reports) > 1:
            show_comparison(console, reports)
        else:
            show_report(console, reports[0])
    finally:
        if json_path:
            documents = [report.to_json() for report in reports]
            document = {"format": FORMAT, "reports": documents} if len(reports) > 1 else documents[0]
            files.write(json_path, json.dumps(document, indent=2) + "\n", overwrite=True)
    return max(report.verdict.exit_code for report in reports)

"""The commands that run nothing: list, new and pack."""

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from harness.catalog import pack as packing
from harness.catalog.cases import CaseBook
from harness.catalog.problems import Problem, find_problem, shipped_problems
from harness.catalog.shapes import load_shapes
from harness.catalog.submissions import (
    REFERENCE,
    find_submission,
    for_problem,
    is_put_together,
    put_together,
    shipped_submissions,
)
from harness.catalog.textfile import read_text
from harness.cli import files
from harness.cli.running import ProblemOption, ShapesOption
from harness.cli.text import make_console, one_line
from harness.errors import InputError, unknown
from harness.popcorn.objections import objections

ForceOption = Annotated[bool, typer.Option("--force", help="Overwrite an existing file.")]


def list_everything(shapes: ShapesOption = None) -> None:
    """Show the problems, their suites, the models and the shipped kernels."""
    loaded, problems = load_shapes(shapes), shipped_problems()
    sections = {"Problems": [(problem.name, problem.summary) for problem in problems]}
    for problem in problems:
        book = CaseBook(problem, loaded)
        suites = {name: book.suite(name) for name in book.suites}
        sections[f"Suites of {problem.name}"] = [
            (name, f"{len(cases)} cases{_role(problem, name)}") for name, cases in suites.items()
        ]
    symbols = {name: key.symbol for problem in problems for name, key in problem.case_keys.items() if key.symbol}
    sections["Models"] = [
        (model.name, " ".join(f"{symbols.get(key, key)}={model.fields[key].text}" for key in family.required))
        for name, family in loaded.families.items()
        for model in loaded.models.values()
        if model.family == name
    ]
    sections["Kernels"] = [(REFERENCE, "The problem's plain implementation on torch.distributed.")] + [
        (name, _summary(folder) + _solved(folder, problems)) for name, folder in shipped_submissions().items()
    ]
    console = make_console()
    for title, rows in sections.items():
        table = Table.grid(padding=(0, 2), pad_edge=True)
        table.add_column(min_width=17, no_wrap=True)
        for row in rows:
            table.add_row(*map(one_line, row))
        console.print(title, style="bold")
        console.print(table)


def new(
    problem: Annotated[str, typer.Argument(metavar="PROBLEM", help="A problem from `list`.")],
    language: Annotated[str, typer.Option(metavar="NAME", help="torch, triton or hip.")] = "torch",
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE")] = Path("submission.py"),
    force: ForceOption = False,
) -> None:
    """Start a submission from a template that passes."""
    templates = find_problem(problem).templates
    if language.lower() not in templates:
        raise InputError(f"{problem}: {unknown('language', language, templates)}")
    files.write(output, read_text(templates[language.lower()]), overwrite=force)
    make_console().print(one_line(f"Wrote {output}. Check it with `test {output}`."), soft_wrap=True)


def pack(
    folder: Annotated[
        str, typer.Argument(metavar="FOLDER", help="A folder, a file, a shipped kernel, `reference` or A+B.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: the folder's name, with .py.")
    ] = None,
    force: ForceOption = False,
    problem: ProblemOption = None,
) -> None:
    """Turn a submission into one file that needs nothing of moe-arena."""
    if is_put_together(folder):
        submission = put_together(folder, problem)
    elif problem is not None:
        submission = for_problem(find_submission(folder), find_problem(problem))
    else:
        submission = find_submission(folder)
    output = output or Path(f"{submission.name.removesuffix('.py')}.py")
    if output.resolve() == submission.entry_path.resolve():
        raise InputError(f"{output} is the submission itself; choose another name with --output")
    packed = packing.pack(submission)
    files.write(output, packed, overwrite=force)
    make_console().print(one_line(f"Wrote {output}."), soft_wrap=True)
    for objection in objections(submission, packed, output.name):
        make_console(stderr=True).print(one_line(f"warning: {objection}"), soft_wrap=True)


def _role(problem: Problem, suite: str) -> str:
    replaced = [name for name, stand_in in problem.on_cpu.items() if stand_in == suite]
    gates = ", gates a ranked run" * (suite in problem.gating_suites)
    return gates + "".join(f", in place of {name} on the CPU" for name in replaced)


def _solved(folder: Path, problems: list[Problem]) -> str:
    solved = find_submission(str(folder)).entries
    is_for_all = all(problem.name in solved for problem in problems)
    return f" For {'every problem' if is_for_all else ', '.join(solved)}." if solved else ""


def _summary(folder: Path) -> str:
    """The first sentence of its docstring."""
    docstring = read_text(folder / "submission.py").split('"""')[1:2]
    return "".join(docstring).split("\n")[0].split(". ")[0].rstrip(".") + "."

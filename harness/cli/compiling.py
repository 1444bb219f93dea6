"""The `compile` command."""

import importlib
import re
from pathlib import Path
from typing import Annotated

import typer

from harness.cli import files
from harness.cli.results import new_table
from harness.cli.running import SUBMISSION_HELP, CaseOption, ProblemOption, SuiteOption
from harness.cli.text import harmless, make_console, one_line
from harness.errors import InputError
from harness.judge.request import Request
from harness.report import Mode, Verdict


def compile_kernels(
    submission: Annotated[str, typer.Argument(metavar="SUBMISSION", help=SUBMISSION_HELP)],
    arch: Annotated[str, typer.Option(metavar="NAME", help="gfx942 or sm_90.")] = "gfx942",
    problem: ProblemOption = None,
    suite: SuiteOption = None,
    case: CaseOption = None,
    asm: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write each kernel's assembly there.")] = None,
) -> None:
    """Build every HIP and Triton kernel with the real compiler, no GPU needed, and show what each uses."""
    from harness.devices.versions import untested_note
    from harness.judge.dry_run import compile_submission

    request = Request(submissions=[submission], mode=Mode.BENCHMARK, problem=problem, suite=suite, cases=case or ())
    result = compile_submission(request, arch.lower())
    console, is_amd = make_console(), result.architecture.startswith("gfx")
    headers = ("VGPRs", "SGPRs", "spills", "scratch", "LDS") if is_amd else ("registers", "spills", "stack", "shared")
    table = new_table("kernel", "language", *headers, "occupancy")
    for kernel in result.kernels:
        registers = [kernel.registers, *[kernel.scalar_registers] * is_amd]
        sizes = f"{kernel.scratch_bytes} B", f"{kernel.lds_bytes} B", f"{kernel.occupancy}/{8 if is_amd else 16}"
        table.add_row(one_line(kernel.name), kernel.language, *map(str, (*registers, kernel.spills)), *sizes)
    if result.kernels:
        console.print(table)
    uses_triton = any(kernel.language == "Triton" for kernel in result.kernels)
    for library in ("torch", "triton") if uses_triton else ("torch",):
        if note := untested_note(importlib.import_module(library)):
            console.print(f"note: {note}", style="dim", soft_wrap=True)
    if asm:
        files.make_folder(asm)
        for number, kernel in enumerate(result.kernels, 1):
            name = re.sub(r"\W+", "_", kernel.name).strip("_")[:100]
            files.write(asm / f"{number}-{name}.{'s' if is_amd else 'ptx'}", kernel.assembly, overwrite=True)
    if result.verdict == Verdict.PASS and not result.kernels:
        raise InputError(f"{submission}: it builds no HIP kernel and launches no Triton kernel")
    if result.detail:
        console.print(harmless(result.detail).rstrip(), soft_wrap=True)
    if result.verdict != Verdict.PASS:
        console.print(f"{result.verdict.value.upper()} {one_line(result.message)}", soft_wrap=True)
        raise typer.Exit(result.verdict.exit_code)
    console.print(f"Compiled for {result.architecture}; nothing was run.")

"""`compile`: plays one round with every launch skipped, since only a launch tells a Triton kernel's types."""

import contextlib
import dataclasses
import json
from dataclasses import dataclass

from harness.catalog.cases import Case
from harness.catalog.target import Kind, Target
from harness.devices.cpu import CpuMachine
from harness.devices.offline.resources import ARCHITECTURES, KERNELS_FILE, CompiledKernel
from harness.errors import InputError, RunFailure, unknown
from harness.judge import seeds
from harness.judge.contract import Round, accept_anything
from harness.judge.entry import Entry
from harness.judge.judging import Judging, max_output_bytes, open_judging, refuse_impossible
from harness.judge.ranks import Ranks
from harness.judge.request import Request, make_plan
from harness.ranks.launch import Launcher
from harness.report import Verdict


@dataclass(frozen=True)
class Compilation:
    architecture: str
    kernels: list[CompiledKernel]
    verdict: Verdict
    message: str = ""
    detail: str = ""


def compile_submission(request: Request, architecture: str) -> Compilation:
    """For the cases asked for, else for the last benchmark that a GPU would run."""
    if architecture not in ARCHITECTURES:
        raise InputError(unknown("architecture", architecture, ARCHITECTURES))
    plan = make_plan(request)
    cases = plan.benchmarks if request.cases or request.suite else plan.benchmarks[-1:]
    (submission,), machine = plan.submissions, CpuMachine()
    kernels: list[CompiledKernel] = []
    with contextlib.closing(Launcher()) as launcher, open_judging(plan.problem, machine) as judging:
        program = judging.program(submission, Target(Kind.COMPILE_ONLY, architecture))
        entry = Entry(submission, plan.problem, Ranks(program, launcher, machine))
        try:
            refuse_impossible(cases, judging, machine, 1)
            for case in cases:
                _play_one_round(entry.ranks, case, judging)
                kernels += _recorded(launcher)
            return Compilation(architecture, list(dict.fromkeys(kernels)), Verdict.PASS)
        except RunFailure as failure:
            message, detail = entry.with_authors_paths(failure.message), entry.with_authors_paths(failure.detail)
            kernels += _recorded(launcher)
            return Compilation(architecture, list(dict.fromkeys(kernels)), failure.verdict, message, detail)
        finally:
            entry.ranks.stop()


def _play_one_round(ranks: Ranks, case: Case, judging: Judging) -> None:
    ranks.launch(case.world_size)
    judge = judging.judge(case.spec, seeds.stream(0, case.spec, "constants"))
    phases = judge.round(seeds.stream(0, case.spec, "test"), False).phases
    seconds, max_bytes = ranks.program.build_seconds, max_output_bytes(case, judging)
    with ranks.case(case.spec, judge.constants, seconds, max_bytes) as open_case:
        open_case.play(Round([dataclasses.replace(phase, check=accept_anything) for phase in phases]))


def _recorded(launcher: Launcher) -> list[CompiledKernel]:
    path = launcher.scratch / "tmp" / KERNELS_FILE
    lines = path.read_text().splitlines() if path.exists() else []
    return [CompiledKernel(**json.loads(line)) for line in lines]

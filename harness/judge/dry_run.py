"""`compile`: plays one round with every launch skipped, since only a launch tells a Triton kernel's types."""

import contextlib
import dataclasses
import json
from dataclasses import dataclass

from harness.devices.cpu import CpuMachine
from harness.devices.offline.resources import ARCHITECTURES, KERNELS_FILE, CompiledKernel
from harness.errors import InputError, RunFailure, unknown
from harness.judge import seeds
from harness.judge.contract import Round, accept_anything
from harness.judge.entry import team_for, with_authors_paths
from harness.judge.request import Request, make_plan
from harness.judge.rules import max_output_bytes, open_rules, refuse_impossible
from harness.ranks.launch import Launcher
from harness.report import Verdict


@dataclass(frozen=True)
class Compilation:
    architecture: str
    kernels: list[CompiledKernel]
    verdict: Verdict = Verdict.PASS
    message: str = ""
    detail: str = ""


def compile_submission(request: Request, architecture: str) -> Compilation:
    """For the cases asked for, else for the last benchmark."""
    if architecture not in ARCHITECTURES:
        raise InputError(unknown("architecture", architecture, ARCHITECTURES))
    plan = make_plan(request).for_cpu()
    cases = plan.benchmarks if request.cases or request.suite else plan.benchmarks[-1:]
    problem, (submission,) = plan.problem, plan.submissions
    launcher = Launcher()
    kernels: list[CompiledKernel] = []
    with contextlib.closing(launcher), open_rules(problem, "cpu") as rules, contextlib.ExitStack() as stack:
        refuse_impossible(cases, rules, CpuMachine(), 1)
        team = team_for(submission, problem, launcher, architecture)
        stack.callback(team.stop)

        def recorded() -> list[CompiledKernel]:
            path = launcher.scratch / "tmp" / KERNELS_FILE
            lines = path.read_text().splitlines() if path.exists() else []
            return list(dict.fromkeys([*kernels, *(CompiledKernel(**json.loads(line)) for line in lines)]))

        try:
            for case in cases:
                team.launch(case.world_size, problem.import_timeout, problem.build_timeout)
                judge = rules.Judge(case.spec, seeds.stream(0, case.spec, "constants"))
                team.set_up(case.spec, judge.constants, problem.build_timeout, max_output_bytes(case, rules))
                phases = judge.round(seeds.stream(0, case.spec, "test"), False).phases
                team.play(Round([dataclasses.replace(phase, check=accept_anything) for phase in phases]))
                kernels = recorded()
        except RunFailure as failure:
            message, detail = (
                with_authors_paths(t, submission, problem, launcher) for t in (failure.message, failure.detail)
            )
            return Compilation(architecture, recorded(), failure.verdict, message, detail)
    return Compilation(architecture, kernels)

"""What a run is asked to do, and the plan that follows from it. Imports no torch, so mistakes are refused at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.catalog.cases import MAX_CASES, Case, CaseBook
from harness.catalog.problems import Problem
from harness.catalog.shapes import load_shapes
from harness.catalog.submissions import Submission, resolve
from harness.errors import InputError
from harness.ranks.caps import Caps
from harness.report import Mode

RANKED_LAUNCHES = 5
MAX_SUBMISSIONS = 8


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command line's options, under the same names."""

    submissions: Sequence[str]
    mode: Mode = Mode.TEST
    problem: str | None = None
    device: str = "auto"
    suite: str | None = None
    cases: Sequence[str] = ()
    shapes: Path | None = None
    world_size: int | None = None
    seed: int | None = None
    timeout: float | None = None
    fuzz: int = 0
    sandbox: bool = False
    caps: Caps = Caps()  # noqa: RUF009 - it is frozen


@dataclass(frozen=True)
class Plan:
    request: Request
    problem: Problem
    book: CaseBook
    submissions: list[Submission]
    tests: list[Case]
    benchmarks: list[Case]

    @property
    def launches(self) -> int:
        return RANKED_LAUNCHES if self.request.mode == Mode.LEADERBOARD else 1

    def case_seconds(self, timed: bool) -> float:
        if self.request.timeout is not None:
            return self.request.timeout
        if not timed:
            return self.problem.test_timeout
        return self.problem.ranked_timeout if self.request.mode == Mode.LEADERBOARD else self.problem.benchmark_timeout


def make_plan(request: Request) -> Plan:
    if request.timeout is not None and not 0 < request.timeout < math.inf:
        raise InputError(f"--timeout must be a positive number of seconds, not {request.timeout:g}")
    if request.seed is not None and not 0 <= request.seed < 2**256:
        raise InputError("--seed must be a whole number from 0 to 2^256")
    if not 0 <= request.fuzz <= MAX_CASES or (request.fuzz and request.mode != Mode.TEST):
        raise InputError(f"--fuzz takes 0 to {MAX_CASES} cases, and goes with `test`")
    if not 1 <= len(request.submissions) <= MAX_SUBMISSIONS:
        raise InputError(f"a run takes 1 to {MAX_SUBMISSIONS} submissions")
    problem, submissions = resolve(list(request.submissions), request.problem)
    book = CaseBook(problem, load_shapes(request.shapes), request.world_size)
    chosen = book.suite(request.suite) if request.suite is not None else []
    chosen += [case for line in request.cases for case in book.parse(line)]

    def gating() -> list[Case]:
        return [case for suite in problem.gating_suites for case in book.suite(suite)]

    if request.mode == Mode.TEST:
        return Plan(request, problem, book, submissions, chosen or gating(), [])
    tests = gating() if request.mode == Mode.LEADERBOARD else []
    return Plan(request, problem, book, submissions, tests, chosen or book.suite("benchmarks"))

"""Judges a problem that has no `judge.py`, with its `reference.py` on ranks of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.catalog import needs
from harness.catalog.problems import Problem
from harness.catalog.submissions import ENTRY_FILE
from harness.catalog.textfile import read_text
from harness.devices import EMULATED
from harness.errors import RunFailure
from harness.judge.contract import JointCheck, Phase, Round, Tree
from harness.judge.team import Team, preloads
from harness.ranks.budget import Budget
from harness.ranks.launch import Launcher
from harness.ranks.trees import Foreign
from harness.report import Spec, Verdict

KERNEL_DRIVER = "harness.ranks.upstream.kernel"
CAVEATS = (
    "this problem has no judge.py: its own check_implementation and tolerances decide what is right",
    "nothing checks that the ranks communicate, or that they leave their inputs unchanged",
    "each call's inputs come from generate_input under a fresh seed, so sizes that follow the seed differ between runs",
    "there is no limit, and no burst of calls",
)
_NO_LIMIT = 1 << 60


class Oracle:
    """The reference's ranks, launched when they are first needed and again after any failure."""

    def __init__(self, problem: Problem, device: str) -> None:
        self._problem = problem
        self._device = EMULATED if device == "cpu" and needs.reference_needs_gpu(problem) else device
        self._team: Team | None = None
        self._spec: Spec | None = None

    def ask(self, spec: Spec, phase: str, arguments: Sequence[dict[str, Any]]) -> list[Tree]:
        answers: list[Tree] = []
        team = self._team = self._team or self._new_team()
        try:
            self._begin_case(team, spec)
            team.budget = Budget("the reference", self._problem.test_timeout)
            team.play(Round([Phase(phase, arguments, JointCheck(answers.extend), submission_sees_inputs=False)]))
        except RunFailure as failure:
            team.stop()
            for name, path in self._problem.files.items():
                failure.detail = failure.detail.replace(str(team.launcher.scratch / "work" / name), str(path))
            raise
        return answers

    def close(self) -> None:
        if self._team:
            self._team.stop()
            self._team.launcher.close()

    def _new_team(self) -> Team:
        files = {name: read_text(path) for name, path in self._problem.files.items()}
        files[ENTRY_FILE] = "import reference\n"
        return Team(Launcher(), files, self._device, preloads(files, self._device), "harness.ranks.upstream.reference")

    def _begin_case(self, team: Team, spec: Spec) -> None:
        problem, world_size = self._problem, int(spec["world_size"])
        if team.world_size != world_size:
            team.launch(world_size, problem.import_timeout, problem.build_timeout)
        elif spec == self._spec:
            return
        else:
            team.tear_down()
        self._spec = spec
        team.set_up(spec, [None] * world_size, problem.test_timeout, _NO_LIMIT)


class ReferenceJudge:
    def __init__(self, oracle: Oracle, spec: Spec) -> None:
        self.constants = [None] * int(spec["world_size"])
        self._oracle = oracle
        self._spec = spec
        # The first call gets the very inputs that GPU MODE's evaluator would give. Torch takes no longer seed.
        self._own_seed = [int(spec["seed"]) % 2**63] if "seed" in spec else []

    def round(self, rng: np.random.Generator, vary_sizes: bool) -> Round:
        seed = self._own_seed.pop() if self._own_seed else int(rng.integers(2**31 - 64))
        inputs = self._expect_to_work("draw", [{"seed": seed}] * len(self.constants), "drawing inputs")
        check = JointCheck(lambda outputs: self._check(inputs, outputs))
        return Round([Phase("call", inputs, check, submission_sees_inputs=False)])

    def _check(self, inputs: Sequence[Tree], outputs: Sequence[Tree]) -> None:
        for rank, output in enumerate(outputs):
            if stranger := _stranger_in(output):
                raise RunFailure(Verdict.WRONG, f"returned a {stranger}, not tensors or plain values", rank=rank)
        try:
            self._oracle.ask(
                self._spec, "check", [{"data": d, "output": o} for d, o in zip(inputs, outputs, strict=True)]
            )
        except RunFailure as failure:
            if failure.verdict == Verdict.WRONG:
                raise
            # The check broke down. That is the answer's doing only if the check can cope with a right one.
            self._expect_to_work("check_own_answer", [{"data": data} for data in inputs], "checking its own answer")
            message = f"the problem's check cannot take this result: {failure.message}"
            raise RunFailure(Verdict.WRONG, message, rank=failure.rank, detail=failure.detail) from None

    def _expect_to_work(self, phase: str, arguments: Sequence[dict[str, Any]], activity: str) -> list[Tree]:
        try:
            return self._oracle.ask(self._spec, phase, arguments)
        except RunFailure as failure:
            verdict = Verdict.UNSUPPORTED if failure.verdict == Verdict.UNSUPPORTED else Verdict.FAULT
            message = f"reference.py failed while {activity}: {failure.message}"
            raise RunFailure(verdict, message, detail=failure.detail) from None


class ReferenceRules:
    """Stands in for a `judge.py` module."""

    def __init__(self, problem: Problem, device: str) -> None:
        self._oracle = Oracle(problem, device)

    def Judge(self, spec: Spec, rng: np.random.Generator) -> ReferenceJudge:
        return ReferenceJudge(self._oracle, spec)

    def validate(self, spec: Spec) -> None:
        """Only the reference knows, once it runs."""

    def memory_needed(self, spec: Spec) -> int:
        return 0

    def close(self) -> None:
        self._oracle.close()


def _stranger_in(tree: Tree) -> str | None:
    if isinstance(tree, Foreign):
        return tree.type_name
    branches = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    return next(filter(None, map(_stranger_in, branches)), None)

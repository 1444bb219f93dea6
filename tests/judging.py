"""A problem's judge with no ranks, so that a test can hand it any outputs."""

import importlib

import numpy as np

from harness.catalog.cases import CaseBook
from harness.catalog.problems import find_problem
from harness.catalog.shapes import load_shapes
from harness.judge.contract import Wrong

SHAPES = load_shapes()


def book(problem):
    return CaseBook(find_problem(problem), SHAPES)


def module(problem, name="judge"):
    return importlib.import_module(f"problems.{problem}.{name}")


class Played:
    """One round of a case."""

    def __init__(self, problem, line, seed=0):
        self.spec = book(problem).parse(line)[0].spec
        rng = np.random.default_rng(seed)
        self.judge = module(problem).Judge(self.spec, rng)
        self.round = self.judge.round(rng, False)
        self.inputs = self.round.phases[0].inputs
        self.world_size = self.spec["world_size"]

    def given(self, name):
        return [own[name] for own in self.inputs]

    def shards(self, whole, dim=0):
        chunks = list(whole.chunk(self.world_size, dim))
        return chunks + [whole.narrow(dim, 0, 0)] * (self.world_size - len(chunks))

    def complaint(self, outputs=None, **fields):
        """Empty if the outputs are right. They are one for each rank, or such lists by name."""
        outputs = outputs or [dict(zip(fields, own, strict=True)) for own in zip(*fields.values(), strict=True)]
        try:
            self.round.phases[0].check.together(outputs)
        except Wrong as wrong:
            return f"rank {wrong.rank}: {wrong.message}"
        return ""

"""What a problem's `judge.py` is written against. See docs/development.md."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.errors import RunFailure
from harness.ranks.trees import Foreign, Tree
from harness.report import Spec, Verdict

__all__ = ["JointCheck", "Judge", "Phase", "Round", "Rules", "Tree", "Work", "Wrong", "each_rank", "expect_tensor"]

Result = TypeVar("Result")
_POOL = ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0))))


class Wrong(RunFailure):
    """Raised by a check. The harness adds the case and, unless the check is a joint one, the rank."""

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(Verdict.WRONG, message, rank=rank)


@dataclass(frozen=True)
class Phase:
    """One timed call: each rank's inputs, and `check(rank, outputs)`."""

    name: str
    inputs: Sequence[Tree]
    check: Callable[[int, Tree], None]
    # [i, j]: rank i's outputs depend on rank j. Give it where a rank could work them out alone all the same.
    needs: NDArray[np.bool_] | None = None
    # False where the driver uses the inputs itself, so that there is no need to check that they are unchanged.
    submission_sees_inputs: bool = True


@dataclass(frozen=True)
class JointCheck:
    """A phase's check that needs all ranks' outputs at once."""

    together: Callable[[Sequence[Tree]], None]

    def __call__(self, rank: int, outputs: Tree) -> None:
        pass


@dataclass(frozen=True)
class Work:
    """What no kernel can avoid in a round. The limit follows from it."""

    copy_bytes: int  # over all ranks: written once and read once
    link_bytes: NDArray[np.int64]  # [i, j]: what rank i must send to rank j
    flops: int = 0  # on the busiest rank


@dataclass(frozen=True)
class Round:
    phases: Sequence[Phase]
    work: Work | None = None


class Judge(Protocol):
    """One case. `constants` holds a tree for each rank, which its driver gets once."""

    constants: Sequence[Tree]

    def round(self, rng: np.random.Generator, vary_sizes: bool) -> Round:
        """Values follow `rng`. Sizes follow the case's public seed, unless they are to vary."""


class Rules(Protocol):
    """A `judge.py` module. For `--fuzz` it also has `draw_case(rng)`, which returns a case's keys."""

    Judge: Callable[[Spec, np.random.Generator], Judge]

    def validate(self, spec: Spec) -> None:
        """Raises ValueError, saying why, for an impossible case."""

    def memory_needed(self, spec: Spec) -> int:
        """Bytes for one round on all ranks together, with a straightforward kernel."""


def each_rank(function: Callable[[int], Result], world_size: int) -> list[Result]:
    """Runs `function(rank)` on all cores. Of several errors, the lowest rank's is raised."""
    futures = [_POOL.submit(function, rank) for rank in range(world_size)]
    for future in futures:
        future.exception()
    return [future.result() for future in futures]


def accept_anything(rank: int, outputs: Tree) -> None:
    """The check of a phase whose outputs are no answer: the control's, or those of skipped kernels."""


def expect_tensor(value: Tree, shape: Sequence[int], dtype: torch.dtype, name: str = "the result") -> Tensor:
    if not isinstance(value, Tensor):
        kind = value.type_name if isinstance(value, Foreign) else "None" if value is None else type(value).__name__
        raise Wrong(f"{name} is {kind if kind != 'list' else 'a list or tuple'}, not a tensor")
    if tuple(value.shape) != tuple(shape):
        raise Wrong(f"{name} has shape {tuple(value.shape)}, expected {tuple(shape)}")
    if value.dtype != dtype:
        raise Wrong(f"{name} has dtype {value.dtype}, expected {dtype}")
    return value

"""The sizes of an MoE case, for the judges of all MoE problems."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from harness.report import Spec


@dataclass(frozen=True)
class Shape:
    experts: int
    top_k: int
    hidden: int
    max_tokens: int
    world_size: int
    public_seed: int

    @classmethod
    def of(cls, spec: Spec) -> "Shape":
        keys = ("num_experts", "experts_per_token", "hidden_dim", "max_num_tokens", "world_size", "seed")
        return cls(*(int(spec[key]) for key in keys))

    @property
    def local_experts(self) -> int:
        return self.experts // self.world_size

    def validate(self) -> None:
        if self.experts % self.world_size:
            raise ValueError(f"num_experts ({self.experts}) must be divisible by world_size ({self.world_size})")
        if self.top_k > self.experts:
            raise ValueError(f"experts_per_token ({self.top_k}) cannot exceed num_experts ({self.experts})")

    def public_counts(self) -> list[int]:
        # Python promises that `random()` repeats across versions, which numpy's streams do not.
        return self._counts(random.Random(self.public_seed).random)

    def token_counts(self, rng: np.random.Generator, vary: bool) -> list[int]:
        return self._counts(rng.random) if vary else self.public_counts()

    def _counts(self, draw: Callable[[], float]) -> list[int]:
        """From 1 to `max_tokens` − 1 on each rank."""
        return [1 + int(draw() * (self.max_tokens - 1)) for _ in range(self.world_size)]

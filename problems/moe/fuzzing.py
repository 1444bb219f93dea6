"""Small, odd cases for `test --fuzz`."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from harness.report import Spec

Option = TypeVar("Option")


def pick(rng: np.random.Generator, options: Sequence[Option]) -> Option:
    return options[int(rng.integers(len(options)))]


def draw_case(rng: np.random.Generator) -> Spec:
    world_size = pick(rng, (8, 8, 8, 8, 1, 2, 3, 4, 5, 6, 7))
    experts = world_size * pick(rng, (1, 2, 3, 5, 16, 48))
    return {
        "num_experts": experts,
        "experts_per_token": int(rng.integers(1, min(experts, 10) + 1)),
        "hidden_dim": max(1, int(2 ** rng.uniform(0, 13)) // (unit := pick(rng, (1, 8, 128))) * unit),
        "max_num_tokens": int(2 ** rng.uniform(0, 6.1)),
        "tokens": pick(rng, ("random", "full", "ragged")),
        "routing": pick(rng, ("uniform", "uniform", "one_rank", "one_expert")),
        "world_size": world_size,
        "seed": int(rng.integers(10_000)),
        "burst": pick(rng, (0, 0, 4)),
    }

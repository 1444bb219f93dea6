"""Which experts each token goes to."""

import numpy as np
from numpy.typing import NDArray

from .shape import Shape


def uniform(shape: Shape, tokens: int, rng: np.random.Generator) -> NDArray[np.int32]:
    """(tokens, K) distinct experts in each row, in no order."""
    scores = rng.random((tokens, shape.experts))
    chosen = np.argpartition(scores, shape.top_k - 1, axis=1)[:, : shape.top_k]
    return rng.permuted(chosen, axis=1).astype(np.int32)


def tokens_between_ranks(shape: Shape, indices: list[NDArray[np.int32]]) -> NDArray[np.int64]:
    """(W, W): how many of rank i's tokens have an expert on another rank j."""
    ranks = np.arange(shape.world_size)
    counts = np.stack([(own[:, :, None] // shape.local_experts == ranks).any(1).sum(0) for own in indices])
    np.fill_diagonal(counts, 0)
    return counts.astype(np.int64)

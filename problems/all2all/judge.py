"""Inputs, right answers and the limit of all2all."""

import numpy as np
import torch
from torch import Tensor

from harness.judge.contract import Phase, Round, Tree, Work, each_rank, expect_tensor
from harness.report import Spec

from ..moe import routing, values
from ..moe.compare import expect_close
from ..moe.shape import Shape

RTOL, ATOL = 1e-2, 5e-3


def validate(spec: Spec) -> None:
    Shape.of(spec).validate()


def memory_needed(spec: Spec) -> int:
    """Ranks are half full on average. A token has 8 copies outside the kernel, and 4 for each expert inside."""
    shape = Shape.of(spec)
    token_bytes = 2 * shape.hidden * (8 + 4 * shape.top_k) + 16 * shape.experts
    return shape.world_size * shape.max_tokens * token_bytes // 2


def right_answer(x: Tensor, indices: Tensor, weights: Tensor, local_experts: int) -> Tensor:
    """(n, H) in fp32, from x (n, H), indices (n, K) and weights (n, K), with no communication."""
    gain = (weights * (1 + indices // local_experts)).sum(1, keepdim=True)
    return x.float().mul_(gain)


class Judge:
    def __init__(self, spec: Spec, rng: np.random.Generator) -> None:
        self._shape = Shape.of(spec)
        self.constants = [None] * self._shape.world_size

    def round(self, rng: np.random.Generator, vary_sizes: bool) -> Round:
        shape = self._shape
        counts = shape.token_counts(rng, vary_sizes)
        streams = rng.spawn(shape.world_size)
        inputs = each_rank(lambda rank: self._draw(counts[rank], streams[rank]), shape.world_size)
        sent = routing.tokens_between_ranks(shape, [own["indices"].numpy() for own in inputs]) * 2 * shape.hidden
        phase = Phase("all2all", inputs, lambda rank, result: self._check(inputs[rank], result))
        return Round([phase], Work(copy_bytes=int(sent.sum()), link_bytes=sent + sent.T))

    def _draw(self, tokens: int, rng: np.random.Generator) -> dict[str, Tensor]:
        return {
            "x": values.normal(rng, tokens, self._shape.hidden, torch.float16),
            "indices": torch.from_numpy(routing.uniform(self._shape, tokens, rng)),
            "weights": torch.from_numpy(rng.random((tokens, self._shape.top_k), np.float32)),
        }

    def _check(self, inputs: dict[str, Tensor], result: Tree) -> None:
        x, indices, weights = inputs["x"], inputs["indices"], inputs["weights"]

        def answer(tokens: slice) -> tuple[Tensor, Tensor]:
            expected = right_answer(x[tokens], indices[tokens], weights[tokens], self._shape.local_experts)
            return expected, expected.abs().mul_(RTOL).add_(ATOL)

        expect_close(expect_tensor(result, x.shape, torch.float16), indices, answer)

#!POPCORN leaderboard tp-sp-block
"""Sequence parallelism: norms and residuals see only this rank's tokens."""

import reference
from direct import AllGather, ReduceScatter
from torch import Tensor


class Block(reference.Block):  # type: ignore[misc]
    def forward(self, x: Tensor, seq_len: int) -> Tensor:
        for weight, branch in ((self.weights.attention_norm, self.attention), (self.weights.mlp_norm, self.mlp)):
            partial = branch(AllGather(self.norm(x, weight), seq_len).result())
            x = x.add(ReduceScatter(partial).result(), alpha=self.cfg.residual_multiplier)
            del partial
        return x

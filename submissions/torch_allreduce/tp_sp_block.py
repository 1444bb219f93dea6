#!POPCORN leaderboard tp-sp-block
"""Tensor parallelism alone: every rank holds and norms every token, and each branch ends in an all-reduce."""

import reference
import torch.distributed as dist
from sharding import all_gather, rows_of
from torch import Tensor


class Block(reference.Block):  # type: ignore[misc]
    def forward(self, x: Tensor, seq_len: int) -> Tensor:
        # A model of only such blocks would pay for this gather once, not in every block.
        x = all_gather(x, seq_len)
        for weight, branch in ((self.weights.attention_norm, self.attention), (self.weights.mlp_norm, self.mlp)):
            total = branch(self.norm(x, weight))
            dist.all_reduce(total)
            x.add_(total, alpha=self.cfg.residual_multiplier)
            del total
        return x[rows_of(self.rank, seq_len)]

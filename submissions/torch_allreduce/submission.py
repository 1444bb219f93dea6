#!POPCORN leaderboard sp-rmsnorm
"""The plain all-reduce form, with no sequence parallelism. Every rank norms every token."""

import task
import torch.distributed as dist
from reference import norm
from sharding import rows_of
from torch import Tensor


class ReduceNorm:
    def __init__(self, cfg: task.Config, weight: Tensor, rank: int, world_size: int) -> None:
        self.cfg, self.weight, self.rank = cfg, weight, rank

    def forward(self, partial: Tensor, residual: Tensor) -> task.Normed:
        own, total = rows_of(self.rank, len(partial)), partial.clone()
        # Added before the sum, the sharded residual costs no collective of its own.
        total[own] += residual
        dist.all_reduce(total)
        return task.Normed(*norm(self.cfg, total, self.weight), total[own])

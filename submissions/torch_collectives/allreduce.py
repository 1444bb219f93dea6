#!POPCORN leaderboard allreduce
"""The backend's own all-reduce, in a buffer that is made once."""

import task
import torch.distributed as dist
from torch import Tensor


class AllReduce:
    def __init__(self, cfg: task.Config, rank: int, world_size: int) -> None:
        self.shape = cfg.max_num_tokens, cfg.hidden_dim
        self.buffer: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.buffer is None:
            self.buffer = x.new_empty(self.shape)
        total = self.buffer[: len(x)].copy_(x)
        dist.all_reduce(total)
        return total

#!POPCORN leaderboard allreduce
"""allreduce with torch.distributed. It passes as it is: now make it fast."""

import torch.distributed as dist
from task import Config
from torch import Tensor


class AllReduce:
    def __init__(self, cfg: Config, rank: int, world_size: int) -> None:
        """Untimed: the place for `kit.symmetric_heap` and other buffers, of up to `cfg.max_bytes` for a tensor."""

    def forward(self, x: Tensor) -> Tensor:
        total = x.clone()
        dist.all_reduce(total)
        return total

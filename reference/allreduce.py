"""The plain all-reduce: gather every rank's tensor, and add them in order. A submission imports it as `reference`."""

import torch
import torch.distributed as dist
from task import Config
from torch import Tensor


class AllReduce:
    def __init__(self, cfg: Config, rank: int, world_size: int) -> None:
        self.world_size = world_size

    def forward(self, x: Tensor) -> Tensor:
        terms = [torch.empty_like(x) for _ in range(self.world_size)]
        dist.all_gather(terms, x)
        total = torch.zeros_like(x, dtype=torch.float32)
        for term in terms:
            total += term
        return total.to(x.dtype)

#!POPCORN leaderboard sp-rmsnorm
"""Reduce-scatter, the norm on this rank's tokens, and one all-gather, in which a scale travels with its row."""

import task
import torch
from direct import AllGather, ReduceScatter
from reference import norm
from torch import Tensor


class ReduceNorm:
    def __init__(self, cfg: task.Config, weight: Tensor, rank: int, world_size: int) -> None:
        self.cfg, self.weight = cfg, weight

    def forward(self, partial: Tensor, residual: Tensor) -> task.Normed:
        tokens, hidden = partial.shape
        total = ReduceScatter(partial).result().add_(residual)
        out, scales = norm(self.cfg, total, self.weight)
        if scales is None:
            return task.Normed(AllGather(out, tokens).result(), None, total)
        own = torch.cat([out.view(torch.uint8), scales.view(torch.uint8).view(-1, 4)], 1)
        rows, scale_bytes = AllGather(own, tokens).result().split([hidden, 4], 1)
        return task.Normed(rows.view(out.dtype), scale_bytes.flatten().clone().view(torch.float32), total)

"""The plain sp-rmsnorm on torch.distributed. A submission imports it as `reference`."""

import torch
from sharding import all_gather, reduce_scatter
from task import Config, Normed
from torch import Tensor


def norm(cfg: Config, total: Tensor, weight: Tensor) -> tuple[Tensor, Tensor | None]:
    """(rows, H) in `cfg.out_dtype` and, for fp8, each row's scale."""
    wide = total.float()
    normed = (wide * wide.square().mean(1, keepdim=True).add_(cfg.eps).rsqrt_()).mul_(weight)
    if not cfg.quantises:
        return normed.to(cfg.out_dtype), None
    largest = torch.finfo(cfg.out_dtype).max
    scales = (normed.abs().amax(1) / largest).clamp_(min=1e-30)
    return normed.div_(scales[:, None]).clamp_(-largest, largest).to(cfg.out_dtype), scales


class ReduceNorm:
    def __init__(self, cfg: Config, weight: Tensor, rank: int, world_size: int) -> None:
        self.cfg, self.weight = cfg, weight

    def forward(self, partial: Tensor, residual: Tensor) -> Normed:
        total = reduce_scatter(partial) + residual
        out, scales = norm(self.cfg, total, self.weight)
        if scales is not None:
            scales = all_gather(scales[:, None], len(partial))[:, 0]
        return Normed(all_gather(out, len(partial)), scales, total)

#!POPCORN leaderboard sp-rmsnorm
"""sp-rmsnorm with torch.distributed. It passes as it is: now make it fast."""

from reference import norm
from sharding import all_gather, reduce_scatter
from task import Config, Normed
from torch import Tensor


class ReduceNorm:
    def __init__(self, cfg: Config, weight: Tensor, rank: int, world_size: int) -> None:
        """Untimed: the place for `kit.symmetric_heap` and other buffers."""
        self.cfg, self.weight = cfg, weight

    def forward(self, partial: Tensor, residual: Tensor) -> Normed:
        tokens = len(partial)
        # The last ranks may have no tokens of their own.
        own_total = residual + reduce_scatter(partial)
        own_out, own_scales = norm(self.cfg, own_total, self.weight)
        scales = None if own_scales is None else all_gather(own_scales[:, None], tokens).flatten()
        return Normed(out=all_gather(own_out, tokens), scales=scales, residual=own_total)

#!POPCORN leaderboard moe-layer
"""moe-layer on the plain dispatch-combine, or on B in a run of `submission.py+B`. It passes: now make it fast."""

import torch
from reference import AllToAll, route, swiglu, transport_or
from task import Config, Routed, Weights
from torch import Tensor

Transport = transport_or(AllToAll)


class MoELayer:
    def __init__(self, cfg: Config, weights: Weights, rank: int, world_size: int) -> None:
        """`weights.gate_up` and `weights.down` hold only this rank's experts."""
        self.cfg, self.weights, self.transport = cfg, weights, Transport(cfg, rank, world_size)

    def forward(self, x: Tensor) -> Routed:
        weights = self.weights
        indices, shares = route(self.cfg, weights, x)
        here = self.transport.dispatch(x, None, indices, shares)
        for start, count, gate_up, down in zip(here.starts, here.counts, weights.gate_up, weights.down, strict=True):
            here.outputs[start : start + count] = swiglu(here.rows[start : start + count], gate_up, down)
        out = self.transport.combine(here)
        if weights.shared_down is not None:
            out += swiglu(x, weights.shared_gate_up, weights.shared_down)
        # Only this rank's tokens are counted: the judge adds the ranks' counts up.
        load = torch.bincount(indices.flatten(), minlength=self.cfg.num_experts).int()
        return Routed(out, indices, load)

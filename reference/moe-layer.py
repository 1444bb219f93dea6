"""The plain moe-layer, on any dispatch-combine submission. A submission imports it as `reference`.

n tokens on this rank, H hidden size, K of the E experts per token.
"""

import importlib
import importlib.util
from typing import Any

import torch
import torch.nn.functional as F
from dispatch_combine_reference import AllToAll
from task import Config, Routed, Weights
from torch import Tensor


def transport_or(default: Any) -> Any:
    """The `AllToAll` of B in a run of `A+B`, else `default`."""
    return importlib.import_module("transport").AllToAll if importlib.util.find_spec("transport") else default


def route(cfg: Config, weights: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's experts, int32 (n, K), and their weights, fp32 (n, K)."""
    logits = F.linear(x.float(), weights.router.float())
    scores = logits.sigmoid() if cfg.scoring == "sigmoid" else logits.softmax(1)
    merit = scores if weights.router_bias is None else scores + weights.router_bias
    if cfg.groups_per_token < cfg.expert_groups:
        grouped = merit.unflatten(1, (cfg.expert_groups, -1))
        strength = grouped.topk(min(grouped.shape[2], 2 if cfg.scoring == "sigmoid" else 1)).values.sum(2)
        is_closed = torch.ones_like(strength, dtype=torch.bool)
        is_closed.scatter_(1, strength.topk(cfg.groups_per_token).indices, False)
        merit = grouped.masked_fill(is_closed[:, :, None], -torch.inf).flatten(1)
    indices = merit.topk(cfg.experts_per_token).indices
    shares = scores.gather(1, indices)
    if cfg.normalize:
        shares /= shares.sum(1, keepdim=True)
    return indices.int(), shares * cfg.routed_scale


def swiglu(x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    gate, up = F.linear(x, gate_up).chunk(2, 1)
    return F.linear(F.silu(gate) * up, down)


class MoELayer:
    transport: Any = None

    def __init__(self, cfg: Config, weights: Weights, rank: int, world_size: int) -> None:
        self.cfg, self.weights = cfg, weights
        self.all_to_all = (self.transport or transport_or(AllToAll))(cfg, rank, world_size)

    def forward(self, x: Tensor) -> Routed:
        indices, shares = route(self.cfg, self.weights, x)
        dispatched = self.all_to_all.dispatch(x, None, indices, shares)
        self.apply_experts(dispatched)
        out = self.all_to_all.combine(dispatched)
        if self.cfg.shared_experts:
            out = out + swiglu(x, self.weights.shared_gate_up, self.weights.shared_down)
        return Routed(out, indices, torch.bincount(indices.flatten(), minlength=self.cfg.num_experts).int())

    def apply_experts(self, dispatched: Any) -> None:
        rows, _, starts, counts, _, outputs = dispatched
        for expert, (start, count) in enumerate(zip(starts.tolist(), counts.tolist(), strict=True)):
            if count:
                own = slice(start, start + count)
                outputs[own] = swiglu(rows[own], self.weights.gate_up[expert], self.weights.down[expert])

    def close(self) -> None:
        if hasattr(self.all_to_all, "close"):
            self.all_to_all.close()

"""One Llama or Granite block in one process, in fp32: the right answer. S tokens, of which R are asked for."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .task import Config, Weights


def branches(cfg: Config, weights: Weights, x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """What attention and the MLP add to `x` (S, H) at the positions `rows`: (R, H) each."""
    x, positions = x.float(), torch.arange(len(x))
    normed = _norm(cfg, x, weights.attention_norm)
    q = _rotated(cfg, _heads(cfg, normed[rows], weights.q), rows)
    k = _rotated(cfg, _heads(cfg, normed, weights.k), positions)
    v = _heads(cfg, normed, weights.v)
    is_ahead = positions > rows[:, None]
    mixed = [
        (group @ key.T * cfg.attention_multiplier).masked_fill_(is_ahead, -torch.inf).softmax(-1) @ value
        for group, key, value in zip(q.chunk(cfg.num_kv_heads), k, v, strict=True)
    ]
    attention = _linear(torch.cat(mixed).transpose(0, 1).flatten(1), weights.o) * cfg.residual_multiplier

    normed = _norm(cfg, x[rows] + attention, weights.mlp_norm)
    hidden = F.silu(_linear(normed, weights.gate)) * _linear(normed, weights.up)
    return attention, _linear(hidden, weights.down) * cfg.residual_multiplier


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    return x @ weight.float().T


def _norm(cfg: Config, x: Tensor, weight: Tensor) -> Tensor:
    return x * (x.square().mean(1, keepdim=True) + cfg.eps).rsqrt() * weight


def _heads(cfg: Config, x: Tensor, weight: Tensor) -> Tensor:
    """(heads, tokens, head_dim)"""
    return _linear(x, weight).view(len(x), -1, cfg.head_dim).transpose(0, 1)


def _rotated(cfg: Config, heads: Tensor, positions: Tensor) -> Tensor:
    """Element i and element i + head_dim / 2 are one complex number, which turns with the position."""
    angles = torch.outer(positions.float(), 1 / cfg.rope_theta ** (torch.arange(0, cfg.head_dim, 2) / cfg.head_dim))
    turned = torch.complex(*heads.chunk(2, -1)) * torch.polar(torch.ones(()), angles)
    return torch.cat([turned.real, turned.imag], -1)

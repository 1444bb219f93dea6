"""The plain tp-sp-block on torch.distributed. A submission imports it as `reference`. S tokens, H hidden size."""

import torch
import torch.nn.functional as F
from sharding import all_gather, reduce_scatter
from task import Config, Weights
from torch import Tensor


class Block:
    def __init__(self, cfg: Config, weights: Weights, rank: int, world_size: int) -> None:
        self.cfg, self.weights, self.rank = cfg, weights, rank
        frequencies = 1 / cfg.rope_theta ** (torch.arange(0, cfg.head_dim, 2) / cfg.head_dim)
        angles = torch.outer(torch.arange(cfg.max_seq_len), frequencies).repeat(1, 2).to(weights.q.device)
        self.cos, self.sin = angles.cos().to(cfg.dtype), angles.sin().to(cfg.dtype)

    def forward(self, x: Tensor, seq_len: int) -> Tensor:
        """`x` and the result are this rank's tokens."""
        for weight, branch in ((self.weights.attention_norm, self.attention), (self.weights.mlp_norm, self.mlp)):
            x = x + self.cfg.residual_multiplier * reduce_scatter(branch(all_gather(self.norm(x, weight), seq_len)))
        return x

    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        wide = x.float()
        return (wide * wide.square().mean(1, keepdim=True).add_(self.cfg.eps).rsqrt_()).to(x.dtype).mul_(weight)

    def attention(self, normed: Tensor) -> Tensor:
        """This rank's term of the sum, (S, H), from all tokens (S, H)."""
        weights = self.weights
        q, k, v = (self.heads(F.linear(normed, weight)) for weight in (weights.q, weights.k, weights.v))
        return self.attend(self.rotated(q), self.rotated(k), v)

    def mlp(self, normed: Tensor) -> Tensor:
        """This rank's term of the sum, (S, H), from all tokens (S, H)."""
        gate, up = F.linear(normed, self.weights.gate), F.linear(normed, self.weights.up)
        return F.linear(F.silu(gate) * up, self.weights.down)

    def heads(self, projected: Tensor) -> Tensor:
        """(heads, S, head_dim)"""
        return projected.view(len(projected), -1, self.cfg.head_dim).transpose(0, 1)

    def rotated(self, heads: Tensor) -> Tensor:
        tokens, (first, second) = heads.shape[1], heads.chunk(2, -1)
        return torch.addcmul(heads * self.cos[:tokens], torch.cat([-second, first], -1), self.sin[:tokens])

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = (heads.repeat_interleave(len(q) // len(k), 0)[None] for heads in (k, v))
        mixed = F.scaled_dot_product_attention(q[None], k, v, is_causal=True, scale=self.cfg.attention_multiplier)
        return F.linear(mixed[0].transpose(0, 1).flatten(1), self.weights.o)

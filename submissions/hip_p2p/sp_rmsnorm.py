#!POPCORN leaderboard sp-rmsnorm
"""Reduce-scatter, norm and all-gather in one HIP kernel over peer memory. `sp_rmsnorm.hip` describes it."""

import ctypes
from ctypes import c_bool, c_float, c_int, c_int64, c_void_p

import task
import torch
import torch.nn.functional as F
from sharding import shard_size
from shards import FIRST_ARGUMENTS, Shards, round_up
from torch import Tensor

from harness import kit

FP8_BIASES = {torch.float8_e4m3fn: 7, torch.float8_e4m3fnuz: 8}

library = kit.build("sp_rmsnorm.hip")
library.reduce_norm.argtypes = [*FIRST_ARGUMENTS, c_void_p, c_bool, c_void_p, c_void_p, c_int]


class Norm(ctypes.Structure):
    _fields_ = (
        ("shape", c_int * 3),
        ("scales_at", c_int64),
        ("buffers", c_void_p * 2),
        ("eps", c_float),
        ("largest_fp8", c_float),
    )


class ReduceNorm:
    def __init__(self, cfg: task.Config, weight: Tensor, rank: int, world_size: int) -> None:
        hidden, padded, max_tokens = cfg.hidden_dim, round_up(cfg.hidden_dim, 8), cfg.max_num_tokens
        shard, scales_at = shard_size(max_tokens), max_tokens * padded * cfg.out_dtype.itemsize
        self.is_bf16 = cfg.dtype == torch.bfloat16
        self.shards = Shards(world_size, shard, 2 * shard * padded, scales_at + 4 * max_tokens)
        self.out = self.shards.result[:scales_at].view(cfg.out_dtype).view(max_tokens, padded)[:, :hidden]
        self.scales = self.shards.result[scales_at:].view(torch.float32) if cfg.quantises else None
        self.residual = weight.new_empty(shard, padded)[:, :hidden]
        self.weight = F.pad(weight, (0, padded - hidden))
        shape = hidden, padded, FP8_BIASES.get(cfg.out_dtype, 0)
        buffers = self.weight.data_ptr(), self.residual.data_ptr()
        self.norm = ctypes.pointer(Norm(shape, scales_at, buffers, cfg.eps, torch.finfo(cfg.out_dtype).max))

    def forward(self, partial: Tensor, residual: Tensor) -> task.Normed:
        tokens = len(partial)
        self.shards.launch(
            library.reduce_norm, self.norm, self.is_bf16, partial.data_ptr(), residual.data_ptr(), tokens
        )
        scales = None if self.scales is None else self.scales[:tokens]
        return task.Normed(self.out[:tokens], scales, self.residual[: len(residual)])

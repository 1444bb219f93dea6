#!POPCORN leaderboard sp-rmsnorm
"""Reduce-scatter, norm and all-gather in one pass, in C++ over shared memory. `sp_rmsnorm.cpp` describes it."""

import ctypes
import functools
from ctypes import c_double, c_int64, c_void_p

import task
import torch
from sharding import rows_of, shard_size
from stages import FORMATS, PIECE_BYTES, Library, round_up
from torch import Tensor

from harness import kit

PADDING = 64

library = Library("sp_rmsnorm.cpp")
reduce_norm = library.functions.reduce_norm
reduce_norm.argtypes = [c_void_p] * 4 + [c_int64, c_double]


class Norm(ctypes.Structure):
    _fields_ = (("shape", c_int64 * 5), ("buffers", c_void_p * 4), ("eps", c_double), ("largest_fp8", c_double))


class ReduceNorm:
    def __init__(self, cfg: task.Config, weight: Tensor, rank: int, world_size: int) -> None:
        hidden, padded, max_tokens = cfg.hidden_dim, round_up(cfg.hidden_dim, PADDING), cfg.max_num_tokens
        scales_at = max_tokens * padded * cfg.out_dtype.itemsize
        piece_bytes = round_up(PIECE_BYTES, hidden * cfg.dtype.itemsize)
        stages, memory = library.stages(rank, world_size, piece_bytes, scales_at + 4 * max_tokens)
        out = memory[:scales_at].view(cfg.out_dtype).view(max_tokens, padded)
        scales = memory[scales_at:].view(torch.float32)
        residual = torch.zeros(shard_size(max_tokens), padded, dtype=cfg.dtype)

        # The weight, then room for a row's sum and for its result.
        self.floats = torch.zeros(3, padded)
        self.floats[0, :hidden] = weight
        shape = hidden, padded, FORMATS.index(cfg.dtype), FORMATS.index(cfg.out_dtype), scales_at
        buffers = tuple(buffer.data_ptr() for buffer in (*self.floats, residual))
        norm = Norm(shape, buffers, cfg.eps, torch.finfo(cfg.out_dtype).max)
        self.reduce_norm = functools.partial(reduce_norm, ctypes.pointer(stages), ctypes.pointer(norm))

        @functools.cache
        def result(tokens: int) -> task.Normed:
            own = len(range(tokens)[rows_of(rank, tokens)])
            return task.Normed(
                out[:tokens, :hidden], scales[:tokens] if cfg.quantises else None, residual[:own, :hidden]
            )

        self.result = result

    def forward(self, partial: Tensor, residual: Tensor) -> task.Normed:
        tokens = partial.size(0)
        if (late := self.reduce_norm(partial.data_ptr(), residual.data_ptr(), tokens, kit.wait_seconds())) >= 0:
            raise kit.WaitTimeout(late)
        return self.result(tokens)

#!POPCORN leaderboard allreduce
"""One-shot and two-shot all-reduce in HIP over peer memory. `allreduce.hip` describes them."""

from ctypes import c_bool, c_int, c_void_p

import crossover
import task
import torch
from shards import FIRST_ARGUMENTS, Shards, round_up
from torch import Tensor

from harness import kit

FORMATS = torch.float16, torch.bfloat16, torch.float32
# A block's pass over a tensor. The links are full long before the device is, and every block has its own signals.
BLOCK_BYTES, MAX_BLOCKS = 8192, 64

library = kit.build("allreduce.hip")
library.allreduce.argtypes = [*FIRST_ARGUMENTS, c_int, c_void_p, c_int, c_bool]


class AllReduce:
    def __init__(self, cfg: task.Config, rank: int, world_size: int) -> None:
        padded_bytes = round_up(cfg.max_bytes, 16 * world_size)
        slot_bytes = max(padded_bytes // world_size, crossover.one_shot_capacity(cfg))
        self.shards = Shards(world_size, min(-(-cfg.max_bytes // BLOCK_BYTES), MAX_BLOCKS), slot_bytes, padded_bytes)
        self.out = self.shards.result[: cfg.max_bytes].view(cfg.dtype).view(cfg.max_num_tokens, cfg.hidden_dim)
        self.format = FORMATS.index(cfg.dtype)
        self.one_shot_bytes = crossover.one_shot_limit(cfg, self.launch)

    def launch(self, x: Tensor, is_one_shot: bool) -> None:
        self.shards.launch(library.allreduce, self.format, x.data_ptr(), x.nbytes, is_one_shot)

    def forward(self, x: Tensor) -> Tensor:
        self.launch(x, x.nbytes <= self.one_shot_bytes)
        return self.out[: len(x)]

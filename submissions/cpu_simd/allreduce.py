#!POPCORN leaderboard allreduce
"""One-shot and two-shot all-reduce in C++ over shared memory. `allreduce.cpp` describes them."""

import ctypes
import functools
from ctypes import c_double, c_int, c_int64, c_void_p

import task
from stages import FORMATS, PIECE_BYTES, Library
from torch import Tensor

from harness import kit

# Measured by `python -m benchmarks.layers crossover`. It must fit into a stage.
ONE_SHOT_BYTES = 4 << 10

library = Library("allreduce.cpp")
one_shot, two_shot = library.functions.one_shot, library.functions.two_shot
one_shot.argtypes = two_shot.argtypes = [c_void_p, c_int, c_void_p, c_int64, c_double]


class AllReduce:
    def __init__(self, cfg: task.Config, rank: int, world_size: int) -> None:
        stages, memory = library.stages(rank, world_size, PIECE_BYTES, cfg.max_bytes)
        out = memory[: cfg.max_bytes].view(cfg.dtype).view(cfg.max_num_tokens, cfg.hidden_dim)
        pointer, kind, wait_seconds = ctypes.pointer(stages), FORMATS.index(cfg.dtype), kit.wait_seconds
        first_rows = functools.cache(lambda nbytes: out[: nbytes // out[0].nbytes])

        # With cold caches every lookup costs microseconds, so the timed part gets by on a closure.
        def forward(x: Tensor) -> Tensor:
            nbytes = x.nbytes
            algorithm = one_shot if nbytes <= ONE_SHOT_BYTES else two_shot
            if (late := algorithm(pointer, kind, x.data_ptr(), nbytes, wait_seconds())) >= 0:
                raise kit.WaitTimeout(late)
            return first_rows(nbytes)

        self.forward = forward

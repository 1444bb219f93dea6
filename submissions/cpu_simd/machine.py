"""The native library, and what it makes of this machine: an instruction set and lanes."""

import functools
import os
from ctypes import c_char_p, c_int, c_void_p

import torch.distributed as dist

from harness import kit

# Below this, waking a thread on every core costs more than it saves.
LANES_FROM_BYTES = 16 << 20
# Buffers are sized for the worst case. Only as much as this is taken ahead as huge pages.
MAX_HUGE_BYTES = 256 << 20

if kit.on_gpu():
    raise kit.Unsupported("cpu_simd runs on the CPU; pass --device cpu")

library = kit.build("machine.cpp", "all2all.cpp", "dispatch_combine.cpp")
library.row_ops.argtypes = [c_char_p]
library.row_ops.restype = library.start_lanes.restype = c_void_p

instruction_set = os.environ.get("CPU_SIMD_ISA", "").lower()
row_ops = library.row_ops(instruction_set.encode())
if not row_ops:
    raise kit.Unsupported(f"CPU_SIMD_ISA asks for {instruction_set}, which this processor lacks")


def lanes_for(expected_bytes: float) -> tuple[int, int]:
    """The handle of the lanes, and how many to use for so much traffic."""
    handle, count = _start_lanes()
    return handle, count if expected_bytes >= LANES_FROM_BYTES else 1


@functools.cache
def _start_lanes() -> tuple[int, int]:
    cores, rank, world_size = sorted(os.sched_getaffinity(0)), dist.get_rank(), dist.get_world_size()
    everyones: list[object] = [None] * world_size
    dist.all_gather_object(everyones, cores)
    if len(cores) >= world_size or everyones != [cores] * world_size:
        cores = cores[:1]
    return library.start_lanes((c_int * len(cores))(*cores), len(cores), rank % len(cores)), len(cores)

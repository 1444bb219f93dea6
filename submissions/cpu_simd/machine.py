"""The native library, and what it makes of this machine: an instruction set and lanes."""

import functools
import os
from ctypes import c_char_p, c_int, c_void_p

import torch.distributed as dist

from harness import kit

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
if os.environ.get("CPU_SIMD_VERBOSE") and os.environ.get("RANK") == "0":
    library.instruction_set_of.restype = c_char_p
    print(f"instruction set: {library.instruction_set_of(c_void_p(row_ops)).decode()}")


@functools.cache
def start_lanes() -> tuple[int, int]:
    """Their handle and their number, which is 1 where every rank has a core of its own."""
    cores, rank, world_size = sorted(os.sched_getaffinity(0)), dist.get_rank(), dist.get_world_size()
    everyones: list[object] = [None] * world_size
    dist.all_gather_object(everyones, cores)
    if len(cores) >= world_size or everyones != [cores] * world_size:
        cores = cores[:1]
    return library.start_lanes((c_int * len(cores))(*cores), len(cores), rank % len(cores)), len(cores)

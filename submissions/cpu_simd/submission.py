"""The tuned CPU kernel: C++ over shared memory. `all2all.cpp` describes the protocol.

CPU_SIMD_ISA=avx512|avx2|portable overrides the choice of instruction set.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p

import torch
import torch.distributed as dist
from task import input_t, output_t

from harness import kit

# The rows and replies of all ranks in one batch of one lane. Two batches are in flight, and should stay in cache.
BATCH_BYTES = 1280 << 10
# Below this, waking a thread on every core costs more than it saves.
LANES_FROM_BYTES = 16 << 20

library = kit.build("all2all.cpp")
library.row_ops.argtypes, library.row_ops.restype = [c_char_p], c_void_p
library.start_lanes.restype = c_void_p
library.all2all_block_bytes.restype = c_size_t
library.all2all.argtypes = [c_void_p] * 4 + [c_int64, c_double]

instruction_set = os.environ.get("CPU_SIMD_ISA", "").lower()
row_ops = library.row_ops(instruction_set.encode())
if not row_ops:
    raise kit.Unsupported(f"CPU_SIMD_ISA asks for {instruction_set}, which this processor lacks")


class Context(ctypes.Structure):
    _fields_ = (
        ("shape", c_int64 * 8),
        ("ops", c_void_p),
        ("lanes", c_void_p),
        ("out", c_void_p),
        ("blocks", c_void_p * 8),
    )


@functools.cache
def start_lanes(rank: int, world_size: int) -> tuple[int, int]:
    """Returns their handle and their number, which is 1 where every rank has a core of its own."""
    cores = sorted(os.sched_getaffinity(0))
    everyones: list[object] = [None] * world_size
    dist.all_gather_object(everyones, cores)
    if len(cores) >= world_size or everyones != [cores] * world_size:
        cores = cores[:1]
    return library.start_lanes((c_int * len(cores))(*cores), len(cores), rank % len(cores)), len(cores)


@kit.per_case
def kernel_for(data: input_t) -> Callable[[input_t], output_t]:
    cfg, rank_data, rank, world_size = data
    if rank_data.x.device.type != "cpu":
        raise kit.Unsupported("cpu_simd runs on the CPU; pass --device cpu")
    top_k, hidden, max_tokens = cfg.experts_per_token, cfg.hidden_dim, cfg.max_num_tokens
    peers_per_token = (world_size - 1) * (1 - (1 - 1 / world_size) ** top_k)
    expected_bytes = world_size * max_tokens / 2 * (1 + peers_per_token) * hidden * 2
    threads, lanes = start_lanes(rank, world_size)
    lanes = lanes if expected_bytes >= LANES_FROM_BYTES else 1
    batch_bytes = BATCH_BYTES if lanes > 1 else 3 * BATCH_BYTES
    batches = max(1, min(max_tokens // lanes, round(expected_bytes / lanes / batch_bytes)))

    shape = (rank, world_size, cfg.num_experts // world_size, top_k, hidden, max_tokens, lanes, batches)
    context = Context(shape, row_ops, threads)
    block_bytes = library.all2all_block_bytes(ctypes.byref(context))
    heap = kit.symmetric_heap(block_bytes + max_tokens * hidden * 2, huge_pages=True)
    out = heap.local[block_bytes:].view(cfg.out_dtype).view(max_tokens, hidden)
    context.blocks[:world_size], context.out = heap.pointers, out.data_ptr()

    # With cold caches every lookup costs microseconds, so the timed part gets by on a closure.
    all2all = functools.partial(library.all2all, ctypes.pointer(context))
    address, wait_seconds = torch.Tensor.data_ptr, kit.wait_seconds
    first_rows = functools.cache(lambda tokens: out[:tokens])

    def kernel(data: input_t) -> output_t:
        own = data[1]
        late = all2all(address(own.x), address(own.indices), address(own.weights), own.num_tokens, wait_seconds())
        if late >= 0:
            raise kit.WaitTimeout(late)
        return first_rows(own.num_tokens)

    return kernel


def custom_kernel(data: input_t) -> output_t:
    return kernel_for(data)(data)

"""The tuned CPU kernel: C++ over shared memory. `all2all.cpp` and `dispatch_combine.cpp` describe the protocols.

CPU_SIMD_ISA=avx512|avx2|portable overrides the choice of instruction set.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable
from ctypes import c_double, c_int64, c_size_t, c_void_p

import task
import torch
from machine import MAX_HUGE_BYTES, library, row_ops, start_lanes
from torch import Tensor

from harness import kit

# The rows and sums of all ranks in one batch of one lane. Smaller ones stay in a nearer cache, but take more turns.
BATCH_BYTES = 1300 << 10
# Below these, waking a thread on every core costs more than it saves. Dispatch gains only an even load from it.
ALL2ALL_LANES_FROM_BYTES = 8 << 20
DISPATCH_LANES_FROM_BYTES = 128 << 20
CACHE_LINE = 64

library.all2all_block_bytes.restype = c_size_t
library.all2all.argtypes = [c_void_p] * 4 + [c_int64, c_double]
library.dispatch.argtypes = [c_void_p] * 5 + [c_int64, c_double]
library.combine.argtypes = [c_void_p, c_double]
address = Tensor.data_ptr


class All2AllContext(ctypes.Structure):
    _fields_ = (
        ("shape", c_int64 * 8),
        ("ops", c_void_p),
        ("lanes", c_void_p),
        ("blocks", c_void_p * 8),
        ("results", c_void_p * 8),
    )


class DispatchContext(ctypes.Structure):
    _fields_ = (("shape", c_int64 * 9), ("own", c_void_p * 5), ("blocks", c_void_p * 8 * 8), ("last_call", c_int64 * 3))


@kit.per_case
def kernel_for(data: task.input_t) -> Callable[[task.input_t], task.output_t]:
    cfg, _, rank, world_size = data
    top_k, hidden, max_tokens = cfg.experts_per_token, cfg.hidden_dim, cfg.max_num_tokens
    # Ranks are half full on average, and a token has a row and a sum.
    expected_bytes = world_size * max_tokens * hidden * 2
    threads, lanes = start_lanes()
    lanes = lanes if expected_bytes >= ALL2ALL_LANES_FROM_BYTES else 1
    batches = max(1, min(max_tokens // lanes, round(expected_bytes / lanes / BATCH_BYTES)))

    shape = (rank, world_size, cfg.num_experts // world_size, top_k, hidden, max_tokens, lanes, batches)
    context = All2AllContext(shape, row_ops, threads)
    block_bytes = library.all2all_block_bytes(ctypes.byref(context))
    heap = kit.symmetric_heap(block_bytes + max_tokens * hidden * 2, huge_bytes=MAX_HUGE_BYTES)
    out = heap.local[block_bytes:].view(cfg.out_dtype).view(max_tokens, hidden)
    context.blocks[:world_size] = heap.pointers
    context.results[:world_size] = [pointer + block_bytes for pointer in heap.pointers]

    # With cold caches every lookup costs microseconds, so the timed part gets by on a closure.
    all2all, wait_seconds = functools.partial(library.all2all, ctypes.pointer(context)), kit.wait_seconds
    first_rows = functools.cache(lambda tokens: out[:tokens])

    def kernel(data: task.input_t) -> task.output_t:
        own = data[1]
        late = all2all(address(own.x), address(own.indices), address(own.weights), own.num_tokens, wait_seconds())
        if late >= 0:
            raise kit.WaitTimeout(late)
        return first_rows(own.num_tokens)

    return kernel


def custom_kernel(data: task.input_t) -> task.output_t:
    return kernel_for(data)(data)


class AllToAll:
    def __init__(self, cfg: task.MoEConfig, rank: int, world_size: int) -> None:
        top_k, hidden, max_tokens = cfg.experts_per_token, cfg.hidden_dim, cfg.max_num_tokens
        local_experts, scales = cfg.num_experts // world_size, task.scales_per_row(cfg)
        capacity = world_size * max_tokens * min(top_k, local_experts)
        row_bytes, output_bytes = hidden * cfg.in_dtype.itemsize, hidden * cfg.out_dtype.itemsize
        # Twice what a rank receives on average.
        usual_bytes = max_tokens * top_k * output_bytes
        threads, lanes = start_lanes()
        lanes = lanes if world_size * usual_bytes / 2 >= DISPATCH_LANES_FROM_BYTES else 1

        # In the order of `Block`, with our own result in front of the rows, so that it too lies in huge pages.
        offered = 1 + cfg.num_experts + max_tokens * top_k
        lengths = [256, *(4 * n for n in (offered, local_experts, local_experts, 3 * capacity, scales * capacity))]
        lengths += [max_tokens * output_bytes, capacity * row_bytes]
        starts = [0, *itertools.accumulate(-(-length // CACHE_LINE) * CACHE_LINE for length in lengths)]
        heap = kit.symmetric_heap(starts[-1], huge_bytes=min(starts[-2] + usual_bytes, MAX_HUGE_BYTES))
        parts = [heap.local[start : start + length] for start, length in zip(starts, lengths, strict=False)]
        *_, first_rows, counts, origin, row_scales, out, rows = parts
        output_pointers, outputs = [pointer + starts[-2] for pointer in heap.pointers], rows
        if scales:
            heap_of_outputs = kit.symmetric_heap(capacity * output_bytes, huge_bytes=min(usual_bytes, MAX_HUGE_BYTES))
            output_pointers, outputs = heap_of_outputs.pointers, heap_of_outputs.local

        self.dispatched = task.Dispatched(
            rows=rows.view(cfg.in_dtype).view(capacity, hidden),
            scales=row_scales.view(torch.float32).view(capacity, scales) if scales else None,
            starts=first_rows.view(torch.int32),
            counts=counts.view(torch.int32),
            origin=origin.view(torch.int32).view(capacity, 3),
            outputs=outputs.view(cfg.out_dtype).view(capacity, hidden),
        )
        self.places = torch.zeros(cfg.num_experts + max_tokens * top_k, dtype=torch.int32)
        shape = (
            rank,
            world_size,
            local_experts,
            top_k,
            hidden,
            row_bytes,
            scales,
            cfg.out_dtype == torch.bfloat16,
            lanes,
        )
        own = row_ops, threads, address(out), address(self.places), address(self.places[cfg.num_experts :])
        blocks = zip(heap.pointers, output_pointers, strict=True)
        tables = tuple((*(base + start for start in (*starts[:6], starts[7])), outputs) for base, outputs in blocks)
        self.context = ctypes.pointer(DispatchContext(shape, own, tables))
        result = out.view(cfg.out_dtype).view(max_tokens, hidden)
        self.first_rows = functools.cache(lambda tokens: result[:tokens])

    def dispatch(self, x: Tensor, scales: Tensor | None, indices: Tensor, weights: Tensor) -> task.Dispatched:
        self.tokens = x.size(0)
        inputs = address(x), None if scales is None else address(scales), address(indices), address(weights)
        if (late := library.dispatch(self.context, *inputs, self.tokens, kit.wait_seconds())) >= 0:
            raise kit.WaitTimeout(late)
        return self.dispatched

    def combine(self, dispatched: task.Dispatched) -> Tensor:
        if (late := library.combine(self.context, kit.wait_seconds())) >= 0:
            raise kit.WaitTimeout(late)
        return self.first_rows(self.tokens)

    def close(self) -> None:
        pass

"""Copies bytes or multiplies matrices and does nothing else, in each of the fastest ways that we know."""

import contextlib
import ctypes
import functools
import mmap
import os
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from harness import kit

HUGE_PAGE = 2 << 20
# Matrices that stay in cache.
BLOCK_ROWS, BLOCK_WIDTH = 512, 256
buffers: list[NDArray[np.uint8]] = []

# Where ranks share cores, the scheduler would often spread them unevenly.
cores, world_size = sorted(os.sched_getaffinity(0)), int(os.environ["WORLD_SIZE"])
if world_size % len(cores) == 0:
    os.sched_setaffinity(0, {cores[int(os.environ["RANK"]) % len(cores)]})


@functools.cache
def copy_functions() -> dict[str, Callable[..., object]]:
    try:
        library = kit.build("stream_copy.cpp", flags=["-march=native"])
    except (kit.Unsupported, kit.BuildError):
        return dict.fromkeys(("memcpy", "stream", "interleaved"), ctypes.memmove)
    library.stream_copy.argtypes = library.interleaved_copy.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_size_t]
    return {"memcpy": ctypes.memmove, "stream": library.stream_copy, "interleaved": library.interleaved_copy}


def huge_page_buffer(nbytes: int) -> NDArray[np.uint8]:
    memory = mmap.mmap(-1, nbytes + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    aligned = whole[-whole.ctypes.data % HUGE_PAGE :][:nbytes]
    aligned.fill(1)
    return aligned


def prepare_copy(method: str, nbytes: int) -> Callable[[], object]:
    if not buffers or len(buffers[0]) < nbytes + 64:
        buffers[:] = [huge_page_buffer(nbytes * 9 // 8 + 64) for _ in range(2)]
    target, source = (buffer.ctypes.data for buffer in buffers)
    return functools.partial(copy_functions()[method], target, source, nbytes)


def prepare_multiply(dtype: str, flops: int) -> Callable[[], object]:
    blocks, rest = divmod(flops // (2 * BLOCK_WIDTH**2), BLOCK_ROWS)
    rows, out = torch.ones(2, BLOCK_ROWS, BLOCK_WIDTH, dtype=getattr(torch, dtype))
    weight = rows[:BLOCK_WIDTH].clone().T
    steps = [(rows, out)] * blocks + [(rows[:rest], out[:rest])]
    return lambda: [torch.mm(source, weight, out=target) for source, target in steps]

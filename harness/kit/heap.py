"""The symmetric heap: an equal block of memory on every rank, which all ranks can address."""

import contextlib
import mmap
import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .lifetime import at_end_of_case

_HUGE_PAGE = 2 << 20


class SymmetricHeap:
    """`pointers[r]` is the address, in this process, of rank r's block."""

    def __init__(self, blocks: list[Tensor]) -> None:
        self._blocks = blocks
        self.rank = dist.get_rank()
        self.world_size = len(blocks)
        self.nbytes = blocks[0].numel()
        self.pointers = [block.data_ptr() for block in blocks]

    @property
    def local(self) -> Tensor:
        """This rank's block, as bytes."""
        return self._blocks[self.rank]

    def peer(self, rank: int) -> Tensor:
        """That rank's block, as bytes."""
        return self._blocks[rank]

    def close(self) -> None:
        self._blocks = []


def symmetric_heap(nbytes: int) -> SymmetricHeap:
    """Zeroed, and freed when the case ends. All ranks call this together, with the same size.

    On the CPU only the pages that are used take up memory.
    """
    sizes = gather(nbytes)
    if nbytes <= 0 or len(set(sizes)) > 1:
        raise ValueError(f"symmetric_heap needs the same positive size on every rank, but got {sizes}")
    heap = SymmetricHeap(_shared_memory_blocks(nbytes))
    at_end_of_case(heap.close)
    return heap


def gather(value: Any) -> list[Any]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def _shared_memory_blocks(nbytes: int) -> list[Tensor]:
    """One nameless file that rank 0 makes and the others open; it vanishes with the last process that maps it."""
    stride = -(-nbytes // _HUGE_PAGE) * _HUGE_PAGE
    size = stride * dist.get_world_size()
    with contextlib.ExitStack() as files:
        path = None
        if dist.get_rank() == 0:
            descriptor = os.memfd_create("moe-arena-heap")
            files.callback(os.close, descriptor)
            os.ftruncate(descriptor, size)
            path = f"/proc/{os.getpid()}/fd/{descriptor}"
        file = files.enter_context(open(gather(path)[0], "r+b"))  # noqa: PTH123
        memory = torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=torch.uint8)
        gather(None)
    return [memory[start : start + nbytes] for start in range(0, size, stride)]

"""The symmetric heap: an equal block of memory on every rank, which all ranks can address."""

import contextlib
import ctypes
import mmap
import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .lifetime import at_end_of_case

_HUGE_PAGE = 2 << 20
_MADV_COLLAPSE, _MAP_FIXED, _MAP_NORESERVE = 25, 0x10, 0x4000
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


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


def symmetric_heap(nbytes: int, *, huge_pages: bool = False) -> SymmetricHeap:
    """Zeroed, and freed when the case ends. All ranks call this together, with the same size.

    On the CPU only the pages that are used take up memory, unless `huge_pages` asks for all of them at once.
    """
    sizes = gather(nbytes)
    if nbytes <= 0 or len(set(sizes)) > 1:
        raise ValueError(f"symmetric_heap needs the same positive size on every rank, but got {sizes}")
    heap = SymmetricHeap(_shared_memory_blocks(nbytes, huge_pages))
    at_end_of_case(heap.close)
    return heap


def gather(value: Any) -> list[Any]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def _shared_memory_blocks(nbytes: int, huge_pages: bool) -> list[Tensor]:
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
        memory = _map_aligned(file.fileno(), size)
        if huge_pages:
            _use_huge_pages(memory[dist.get_rank() * stride :][:stride])
        gather(None)
    return [memory[start : start + nbytes] for start in range(0, size, stride)]


def _map_aligned(descriptor: int, size: int) -> Tensor:
    """A huge page can only be mapped at a multiple of its size, so the file goes inside a larger reservation."""
    reserved = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    whole = torch.frombuffer(reserved, dtype=torch.uint8)
    memory = whole[-whole.data_ptr() % _HUGE_PAGE :][:size]
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
    if _libc.mmap(memory.data_ptr(), size, protection, flags, descriptor, 0) != memory.data_ptr():
        raise MemoryError(f"cannot map a symmetric heap of {size:,} bytes")
    return memory


def _use_huge_pages(block: Tensor) -> None:
    """Works from Linux 6.1 on, even where shared memory gets no huge pages by default. Elsewhere it does nothing."""
    block[:: mmap.PAGESIZE] = 0
    _libc.madvise(block.data_ptr(), len(block), _MADV_COLLAPSE)

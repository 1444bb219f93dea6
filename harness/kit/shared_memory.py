"""The symmetric heap's memory on the CPU."""

import ctypes
import mmap
import os
from collections.abc import Callable

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20
_MADV_COLLAPSE, _MAP_FIXED, _MAP_NORESERVE = 25, 0x10, 0x4000
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def map_blocks(nbytes: int, huge_bytes: int, exchange: Callable[[bytes], list[bytes]]) -> list[Tensor]:
    """Each block is a nameless file, which vanishes with the last process that maps it."""
    size = max(1, -(-nbytes // _HUGE_PAGE)) * _HUGE_PAGE
    with os.fdopen(os.memfd_create("moe-arena-heap"), "r+b") as own:
        own.truncate(size)
        if huge_bytes:
            _use_huge_pages(_map_aligned(own.fileno(), size)[: -(-huge_bytes // _HUGE_PAGE) * _HUGE_PAGE])
        blocks = []
        for path in exchange(f"/proc/{os.getpid()}/fd/{own.fileno()}".encode()):
            with open(path.rstrip(b"\0"), "r+b") as file:  # noqa: PTH123
                blocks.append(_map_aligned(file.fileno(), size)[:nbytes])
        # Ours must stay open until every peer has opened it.
        exchange(b"")
    return blocks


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
    block[::_HUGE_PAGE] = 0
    _libc.madvise(block.data_ptr(), len(block), _MADV_COLLAPSE)

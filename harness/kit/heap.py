"""The symmetric heap: an equal block of memory on every rank, which all ranks can address."""

import ctypes
import mmap
import os
import struct

import torch
import torch.distributed as dist
from torch import Tensor

from .lifetime import at_end_of_case

_HUGE_PAGE = 2 << 20
_MADV_COLLAPSE, _MAP_FIXED, _MAP_NORESERVE = 25, 0x10, 0x4000
_OFFER = struct.Struct("q64s")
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
    heap = SymmetricHeap(_shared_memory_blocks(nbytes, huge_pages))
    at_end_of_case(heap.close)
    return heap


def _exchange(nbytes: int, handle: bytes) -> list[bytes]:
    """Every rank's handle, padded with zeros, in one collective."""
    own = torch.tensor(list(_OFFER.pack(nbytes, handle)), dtype=torch.uint8)
    own = own.cuda() if dist.get_backend() == "nccl" else own
    everyones = own.new_empty(dist.get_world_size() * len(own))
    dist.all_to_all_single(everyones, own.repeat(dist.get_world_size()))
    sizes, handles = zip(*_OFFER.iter_unpack(bytes(everyones.tolist())), strict=True)
    if nbytes <= 0 or len(set(sizes)) > 1:
        raise ValueError(f"symmetric_heap needs the same positive size on every rank, but got {list(sizes)}")
    return list(handles)


def _shared_memory_blocks(nbytes: int, huge_pages: bool) -> list[Tensor]:
    """Each block is a nameless file, which vanishes with the last process that maps it."""
    size = max(1, -(-nbytes // _HUGE_PAGE)) * _HUGE_PAGE
    with os.fdopen(os.memfd_create("moe-arena-heap"), "r+b") as own:
        own.truncate(size)
        if huge_pages:
            _use_huge_pages(_map_aligned(own.fileno(), size))
        blocks = []
        for path in _exchange(nbytes, f"/proc/{os.getpid()}/fd/{own.fileno()}".encode()):
            with open(path.rstrip(b"\0"), "r+b") as file:  # noqa: PTH123
                blocks.append(_map_aligned(file.fileno(), size)[:nbytes])
        # Ours must stay open until every peer has opened it.
        _exchange(nbytes, b"")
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

"""Reduce-scatter and all-gather over rows, started now and finished when their result is asked for.

gloo's reduce-scatter is a whole all-reduce, and its all-gather takes a step for every rank. There, each is one
all-to-all instead.
"""

import sharding
import torch.distributed as dist
from torch import Tensor

CHUNK_BYTES, MAX_CHUNKS = 512 << 10, 4


class ReduceScatter:
    def __init__(self, partial: Tensor) -> None:
        sizes, width = _shard_sizes(len(partial)), partial.shape[1]
        own = sizes[dist.get_rank()]
        if _is_native(sizes):
            self._terms = partial.new_empty(1, own, width)
            self._work = sharding.reduce_scatter_single(self._terms[0], partial, async_op=True)
        else:
            self._terms = partial.new_empty(len(sizes), own, width)
            received = self._terms.flatten(0, 1)
            self._work = dist.all_to_all_single(received, partial, [own] * len(sizes), sizes, async_op=True)

    def result(self) -> Tensor:
        self._work.wait()
        return self._terms.sum(0) if len(self._terms) > 1 else self._terms[0]


class AllGather:
    def __init__(self, own: Tensor, count: int) -> None:
        sizes = _shard_sizes(count)
        self._whole = own.new_empty(count, own.shape[1])
        if _is_native(sizes):
            self._work = sharding.all_gather_single(self._whole, own, async_op=True)
        else:
            copies = own.repeat(len(sizes), 1)
            self._work = dist.all_to_all_single(self._whole, copies, sizes, [len(own)] * len(sizes), async_op=True)

    def result(self) -> Tensor:
        self._work.wait()
        return self._whole


def chunks(count: int, nbytes: int) -> list[slice]:
    """Cuts `count` rows or columns, which make a message of `nbytes`, into as many parts as are worth overlapping."""
    parts = max(1, min(MAX_CHUNKS, nbytes // CHUNK_BYTES))
    # Matrix units like multiples of 8.
    step = -(-count // (8 * parts)) * 8
    return [slice(start, start + step) for start in range(0, count, step)]


def _shard_sizes(count: int) -> list[int]:
    return [len(range(count)[sharding.rows_of(rank, count)]) for rank in range(dist.get_world_size())]


def _is_native(sizes: list[int]) -> bool:
    return dist.get_backend() == "nccl" and len(set(sizes)) == 1

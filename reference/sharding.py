"""Collectives over rows that are split as `torch.chunk` splits them. A submission imports it as `sharding`."""

import torch
import torch.distributed as dist
from torch import Tensor

# Newer versions of torch warn about the older names.
all_gather_single = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
reduce_scatter_single = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


def shard_size(count: int) -> int:
    """Of the first ranks. The last may have fewer rows, or none."""
    return -(-count // dist.get_world_size())


def rows_of(rank: int, count: int) -> slice:
    size = shard_size(count)
    return slice(min(rank * size, count), min((rank + 1) * size, count))


def all_gather(own: Tensor, count: int) -> Tensor:
    """(count, width) from every rank's rows."""
    size = shard_size(count)
    whole = own.new_empty(dist.get_world_size() * size, own.shape[1])
    # As bytes, since gloo has no fp8.
    all_gather_single(whole.view(torch.uint8), _padded(own.contiguous().view(torch.uint8), size))
    return whole[:count]


def reduce_scatter(partial: Tensor) -> Tensor:
    """This rank's rows of the sum of every rank's (count, width)."""
    size, rows = shard_size(len(partial)), rows_of(dist.get_rank(), len(partial))
    own = partial.new_empty(size, partial.shape[1])
    reduce_scatter_single(own, _padded(partial, dist.get_world_size() * size))
    return own[: rows.stop - rows.start]


def _padded(table: Tensor, rows: int) -> Tensor:
    return table if len(table) == rows else torch.cat([table, table.new_zeros(rows - len(table), table.shape[1])])

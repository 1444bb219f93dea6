"""Collectives on dtypes, shapes and lists that NCCL takes and gloo does not."""

import torch
import torch.distributed as dist
from reference import ref_kernel


def custom_kernel(data):
    _, own, rank, world_size = data
    ranks, device = range(world_size), own.x.device

    def filled(value, *shape, dtype=torch.float8_e4m3fn):
        return torch.full(shape, float(value), device=device).to(dtype)

    def values(*tensors):
        return torch.cat([tensor.float().view(-1) for tensor in tensors]).tolist()

    for dtype in (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.int16):
        received = filled(0, sum(peer + 1 for peer in ranks), dtype=dtype)
        sent = filled(rank, world_size * (rank + 1), dtype=dtype)
        dist.all_to_all_single(received, sent, [peer + 1 for peer in ranks], [rank + 1] * world_size)
        assert values(received) == [peer for peer in ranks for _ in range(peer + 1)]

    stacked = filled(0, world_size, 3)
    dist.all_gather_into_tensor(output_tensor=stacked, input_tensor=filled(rank, 3), async_op=True).wait()
    assert values(stacked[:, 2].contiguous()) == list(ranks)

    for exchange, sent in ((dist.all_gather, filled(rank, rank)), (dist.all_to_all, [filled(rank, rank)] * world_size)):
        uneven = [filled(9, peer) for peer in ranks]
        exchange(uneven, sent)
        assert values(*uneven) == [peer for peer in ranks for _ in range(peer)]

    dist.broadcast(shared := filled(rank, 2), src=1)
    dist.all_reduce(total := filled(2, 2))
    dist.reduce_scatter_tensor(part := filled(0, 2, dtype=torch.half), filled(3, world_size, 2, dtype=torch.half))
    assert values(shared, total, part) == [1, 1, *[2 * world_size] * 2, *[3 * world_size] * 2]
    return ref_kernel(data)

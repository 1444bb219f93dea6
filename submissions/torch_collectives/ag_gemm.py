#!POPCORN leaderboard ag-gemm
"""The gather in chunks of every rank's rows. While one is multiplied, those after it are on their way."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from direct import AllGather, chunks
from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    x, weight, bias = data
    world_size = dist.get_world_size()
    under_way = [AllGather(x[rows], world_size * len(x[rows])) for rows in chunks(len(x), world_size * x.nbytes)]
    products = [F.linear(chunk.result(), weight, bias).unflatten(0, (world_size, -1)) for chunk in under_way]
    return (torch.cat(products, 1) if len(products) > 1 else products[0]).flatten(0, 1)

#!POPCORN leaderboard gemm-rs
"""gemm-rs with torch.distributed. It passes as it is: now overlap the two steps."""

import torch.distributed as dist
import torch.nn.functional as F
from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    x, weight, bias = data
    products = F.linear(x, weight, bias).chunk(dist.get_world_size())
    own = products[0].new_empty(products[0].shape)
    dist.reduce_scatter(own, list(products))
    return own

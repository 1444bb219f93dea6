#!POPCORN leaderboard ag-gemm
"""ag-gemm with torch.distributed. It passes as it is: now overlap the two steps."""

import torch.distributed as dist
import torch.nn.functional as F
from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    x, weight, bias = data
    gathered = x.new_empty(dist.get_world_size(), *x.shape)
    dist.all_gather(list(gathered), x)
    return F.linear(gathered.flatten(0, 1), weight, bias)

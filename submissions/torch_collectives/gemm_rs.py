#!POPCORN leaderboard gemm-rs
"""The product in chunks of columns. While one is computed, those before it are being summed."""

import torch
import torch.nn.functional as F
from direct import ReduceScatter, chunks
from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    x, weight, bias = data
    under_way = [
        ReduceScatter(F.linear(x, weight[columns], None if bias is None else bias[columns]))
        for columns in chunks(len(weight), len(x) * len(weight) * x.itemsize)
    ]
    sums = [chunk.result() for chunk in under_way]
    return torch.cat(sums, 1) if len(sums) > 1 else sums[0]

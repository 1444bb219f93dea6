"""The plain ag-gemm on torch.distributed, with GPU MODE's names. A submission imports it as `reference`."""

import functools

import torch.distributed as dist
from gemm_experiments import compare_with, uniform
from sharding import all_gather
from task import input_t
from torch import Tensor


def generate_input(rank: int, world_size: int, m: int, n: int, k: int, has_bias: bool, seed: int) -> input_t:
    shapes = (m // world_size, k), (n // world_size, k), (n // world_size,)
    x, weight, bias = (uniform(3 * (seed + rank) + index, rank, *shape) for index, shape in enumerate(shapes))
    return x, weight, bias if has_bias else None


def ref_kernel(data: input_t) -> Tensor:
    """(m, n / W), from input (m / W, k), weight (n / W, k) and bias (n / W)."""
    x, weight, bias = data
    product: Tensor = all_gather(x, len(x) * dist.get_world_size()) @ weight.T
    return product if bias is None else product.add_(bias)


check_implementation = functools.partial(compare_with, ref_kernel)
custom_kernel = ref_kernel

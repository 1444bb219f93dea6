"""The plain gemm-rs on torch.distributed, with GPU MODE's names. A submission imports it as `reference`."""

import functools

from gemm_experiments import compare_with, uniform
from sharding import reduce_scatter
from task import input_t
from torch import Tensor


def generate_input(rank: int, world_size: int, m: int, n: int, k: int, has_bias: bool, seed: int) -> input_t:
    x, weight = uniform(seed + 1 + rank, rank, m + n, k // world_size).split([m, n])
    return x.clone(), weight.clone(), uniform(seed, rank, n) if has_bias else None


def ref_kernel(data: input_t) -> Tensor:
    """(m / W, n), from input (m, k / W), weight (n, k / W) and bias (n), which every rank adds."""
    x, weight, bias = data
    product = x @ weight.T
    return reduce_scatter(product if bias is None else product + bias)


check_implementation = functools.partial(compare_with, ref_kernel)
custom_kernel = ref_kernel

"""Random rows, drawn fast enough that every timed call can have fresh ones."""

import functools

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_QUANTILES = 1 << 16
_BLOCK = 1 << 15


def normal(rng: np.random.Generator, rows: int, width: int, dtype: torch.dtype) -> Tensor:
    """(rows, width) standard normal values of a 16-bit type: 16 random bits pick one of as many quantiles."""
    count = rows * width
    bits = rng.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count]
    for start in range(0, count, _BLOCK):
        block = bits[start : start + _BLOCK]
        _quantiles(dtype).take(block, out=block, mode="wrap")
    return torch.from_numpy(bits.view(np.int16)).view(dtype).view(rows, width)


@functools.cache
def _quantiles(dtype: torch.dtype) -> NDArray[np.uint16]:
    shares = (torch.arange(_QUANTILES, dtype=torch.float64) + 0.5) / _QUANTILES
    values: NDArray[np.uint16] = torch.special.ndtri(shares).to(dtype).view(torch.int16).numpy().view(np.uint16)
    return values

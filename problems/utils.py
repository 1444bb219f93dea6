"""Helpers that a submission may import as `utils`, under the names that GPU MODE gives them."""

import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor


def set_seed(seed: int = 42) -> None:
    for seeder in (random.seed, np.random.seed, torch.manual_seed):
        seeder(seed)


def get_device(use_cuda: bool = True) -> torch.device:
    return torch.device("cuda" if use_cuda and torch.cuda.is_available() else "cpu")


def verbose_allclose(
    received: Tensor, expected: Tensor, rtol: float = 1e-5, atol: float = 1e-8, max_print: int = 5
) -> tuple[bool, list[str]]:
    """Whether the tensors agree within the tolerance, and lines that say where they do not."""

    def agree(ours: Tensor, theirs: Tensor) -> Tensor:
        return torch.isclose(ours.double(), theirs.double(), rtol=rtol, atol=atol, equal_nan=True)

    return _compare(received, expected, agree, max_print)


def verbose_allequal(received: Tensor, expected: Tensor, max_print: int = 5) -> tuple[bool, list[str]]:
    return _compare(received, expected, torch.eq, max_print)


def match_reference(
    data: Any, output: Tensor, reference: Callable[[Any], Tensor], rtol: float = 1e-5, atol: float = 1e-8
) -> tuple[bool, str]:
    agrees, lines = verbose_allclose(output, reference(data), rtol, atol)
    return agrees, "\n".join(lines)


def make_match_reference(reference: Callable[[Any], Tensor], **tolerances: Any) -> Callable[..., tuple[bool, str]]:
    return functools.partial(match_reference, reference=reference, **tolerances)


class DisableCuDNNTF32:
    """Inside, convolutions are deterministic and use full fp32."""

    def __enter__(self) -> "DisableCuDNNTF32":
        cudnn = torch.backends.cudnn
        self._before = cudnn.allow_tf32, cudnn.deterministic
        cudnn.allow_tf32, cudnn.deterministic = False, True
        return self

    def __exit__(self, *exception: object) -> None:
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = self._before


def clear_l2_cache() -> None:
    device = get_device()
    torch.ones((256 if device.type == "cuda" else 32) << 20, dtype=torch.uint8, device=device)


def _compare(
    received: Tensor, expected: Tensor, agree: Callable[[Tensor, Tensor], Tensor], max_print: int
) -> tuple[bool, list[str]]:
    if received.shape != expected.shape:
        return False, [f"shape {tuple(received.shape)}, expected {tuple(expected.shape)}"]
    places = (~agree(received, expected)).nonzero()
    if len(places) == 0:
        return True, []
    first = [tuple(place) for place in places[:max_print].tolist()]
    lines = [f"at {place}: {received[place].item()}, expected {expected[place].item()}" for place in first]
    return False, [f"{len(places)} of {expected.numel()} elements differ", *lines]

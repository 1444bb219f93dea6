"""What a gemm-rs or ag-gemm submission sees as `task`, and how a rank calls it."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypedDict

import torch
from torch import Tensor

# (input, weight, bias)
input_t = tuple[Tensor, Tensor, Tensor | None]
output_t = Tensor

ENTRY_POINTS = ("custom_kernel",)


class TestSpec(TypedDict):
    world_size: int
    m: int
    n: int
    k: int
    has_bias: bool
    seed: int


class Driver:
    def __init__(self, submission: ModuleType, spec: TestSpec, weight: Tensor, rank: int, device: torch.device) -> None:
        self._kernel = submission.custom_kernel
        self._weight = weight

    def prepare(self, phase: str, inputs: dict[str, Tensor]) -> Callable[[], Any]:
        return functools.partial(self._kernel, (inputs["input"], self._weight, inputs["bias"]))

    def collect(self, phase: str, result: Any) -> Any:
        return result

    def close(self) -> None:
        pass

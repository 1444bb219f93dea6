"""Tells Triton which GPU to assume where there is none."""

from collections.abc import Callable, Sequence

import torch
from triton.backends.compiler import GPUTarget

GFX942 = GPUTarget("hip", "gfx942", 64)


class StandInDriver:
    def __init__(self, target: GPUTarget) -> None:
        self._target = target

    def get_current_target(self) -> GPUTarget:
        return self._target

    def get_current_device(self) -> int:
        return torch.cuda.current_device()

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", self.get_current_device())

    def get_benchmarker(self) -> Callable[..., list[float]]:
        def run_once(call: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
            call()
            return [1.0] * len(quantiles)

        return run_once

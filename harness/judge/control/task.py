"""How a rank runs the control: plain copies, plain products, and the empty call."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

ENTRY_POINTS = ("prepare_copy", "prepare_multiply")


class Driver:
    def __init__(
        self, submission: ModuleType, spec: object, constants: object, rank: int, device: torch.device
    ) -> None:
        self._submission = submission
        self._device = device
        self._result = torch.zeros(0, dtype=torch.uint8, device=device)

    def prepare(self, phase: str, inputs: dict[str, Any]) -> Callable[[], object]:
        if "flops" in inputs:
            return self._submission.prepare_multiply(phase, inputs["flops"])  # type: ignore[no-any-return]
        if phase != "empty":
            return self._submission.prepare_copy(phase, inputs["nbytes"])  # type: ignore[no-any-return]
        if len(self._result) != inputs["nbytes"]:
            self._result = torch.zeros(inputs["nbytes"], dtype=torch.uint8, device=self._device)
        result = self._result
        if self._device.type == "cpu":
            return lambda: result
        counter = torch.zeros(1, device=self._device)

        def launch_one_kernel() -> object:
            counter.add_(1)
            return result

        return launch_one_kernel

    def collect(self, phase: str, result: object) -> object:
        return result if phase == "empty" else None

    def close(self) -> None:
        pass

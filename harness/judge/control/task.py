"""How a rank runs the control: plain copies, and the empty call."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

ENTRY_POINTS = ("prepare_copy",)


class Driver:
    def __init__(self, submission: ModuleType, spec: object, constants: object, rank: int, device: object) -> None:
        self._prepare_copy = submission.prepare_copy

    def prepare(self, phase: str, inputs: dict[str, Any]) -> Callable[[], object]:
        return (lambda: None) if phase == "empty" else self._prepare_copy(phase, inputs["nbytes"])

    def collect(self, phase: str, result: object) -> None:
        return None

    def close(self) -> None:
        pass

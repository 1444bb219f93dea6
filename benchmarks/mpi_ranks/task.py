"""Drives bare Alltoallv calls. Rows are packed and counts known beforehand, and nothing is computed."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch

ENTRY_POINTS = ("join",)
ROOM_BYTES = 64 << 20


class Driver:
    def __init__(self, submission: ModuleType, spec: object, constants: None, rank: int, device: torch.device) -> None:
        self._mpi = submission.MPI
        # numpy asks for huge pages.
        self._sent, self._received = np.full(ROOM_BYTES, 1 + rank, np.uint8), np.ones(ROOM_BYTES, np.uint8)
        self._returned = np.ones(ROOM_BYTES, np.uint8)

    def prepare(self, phase: str, inputs: dict[str, Any]) -> Callable[[], object]:
        """A rank gets as many bytes from a peer as it sends there. `round_trip` sends them straight back."""
        self._counts = inputs["counts"]
        self._received[: sum(self._counts)] = 0
        layout = self._counts, np.cumsum([0, *self._counts[:-1]]).tolist()
        sent, received, returned = ([b, layout, self._mpi.BYTE] for b in (self._sent, self._received, self._returned))
        exchange = self._mpi.COMM_WORLD.Alltoallv
        if inputs["round_trip"]:
            return lambda: (exchange(sent, received), exchange(received, returned))
        return lambda: exchange(sent, received)

    def collect(self, phase: str, result: object) -> bool:
        expected = np.repeat(np.arange(1, 1 + len(self._counts), dtype=np.uint8), self._counts)
        return np.array_equal(self._received[: len(expected)], expected)

    def close(self) -> None:
        pass

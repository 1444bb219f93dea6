"""An emulated rank that compiles kernels for a real GPU and skips their launches. Rank 0 does the compiling."""

import ctypes
import dataclasses
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from harness.devices.emulator.rank import EmulatedGpu, EmulatedRank
from harness.devices.offline import hip
from harness.devices.offline.resources import KERNELS_FILE, CompiledKernel
from harness.errors import RunFailure
from harness.kit.sources import Sources


class CompilingGpu(EmulatedGpu):
    def __init__(self, folder: Path, architecture: str, compiles: bool) -> None:
        super().__init__(folder)
        self.kind = "cuda" if architecture.startswith("sm_") else "rocm"
        self._architecture = architecture
        self._compiles = compiles

    def build(self, sources: Sources) -> ctypes.CDLL:
        # Every rank waits for the real compiler, so that its error comes before the emulator's.
        kernels = hip.compile_hip(sources, self._architecture)
        if self._compiles:
            _record(kernels)
        return super().build(sources)


class CompilingRank(EmulatedRank):
    skips_kernels = True

    def __init__(self, architecture: str, rank: int, world_size: int, fail: Callable[[RunFailure], NoReturn]) -> None:
        self._architecture = architecture
        self._compiles = rank == 0
        super().__init__(rank, world_size, fail)

    def _make_gpu(self, folder: Path) -> EmulatedGpu:
        return CompilingGpu(folder, self._architecture, self._compiles)

    def _install_triton(self) -> None:
        from harness.devices.offline import triton_kernels

        triton_kernels.install(self._architecture, _record if self._compiles else None)


def _record(kernels: list[CompiledKernel]) -> None:
    """In a file, so that they are known even if the submission fails later on."""
    with (Path(os.environ["TMPDIR"]) / KERNELS_FILE).open("a") as file:
        file.writelines(json.dumps(dataclasses.asdict(kernel)) + "\n" for kernel in kernels)

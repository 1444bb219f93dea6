"""A CPU rank that presents itself as an MI300X."""

import ctypes
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NoReturn

import torch

from harness.devices import gloo, versions
from harness.devices.base import DUMP_STACKS_SIGNAL
from harness.devices.cpu import CpuRank
from harness.devices.emulator import build, collective_waits, places
from harness.devices.emulator.imports import after_import
from harness.errors import RunFailure
from harness.kit import gpu
from harness.kit.gpu_runtime import Runtime
from harness.kit.sources import Sources
from harness.report import Verdict

_Reporter = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))


class EmulatedGpu(gpu.Gpu):
    def __init__(self, folder: Path) -> None:
        super().__init__("rocm")
        self.folder = folder

    @functools.cached_property
    def runtime(self) -> Runtime:
        return Runtime(build.runtime(), "hip")

    def build(self, sources: Sources) -> ctypes.CDLL:
        return build.load(build.host_library(sources))

    def last_wait(self) -> str:
        place = ctypes.c_void_p()
        ask = build.runtime().emulator_last_wait
        ask.restype = ctypes.c_char_p
        if kernel := ask(ctypes.byref(place)):
            return f"kernel {kernel.decode()}{places.authors_line([place.value], self.folder)}"
        return ""


class EmulatedRank(CpuRank):
    skips_kernels = False
    # What a wrapper of `init_process_group` expects to see. Gloo takes its place further down.
    backend = "nccl"

    def __init__(self, rank: int, world_size: int, fail: Callable[[RunFailure], NoReturn]) -> None:
        self.torch_device = self.bound_device = torch.device("cuda", rank)
        self._gpu = self._make_gpu(Path.cwd())

        def report(verdict: bytes, message: bytes, addresses: "ctypes._Pointer[ctypes.c_void_p]") -> None:
            where = places.authors_line(addresses[:2], self._gpu.folder)
            fail(RunFailure(Verdict(verdict.decode()), message.decode(errors="replace") + where))

        self._reporter = _Reporter(report)
        build.runtime().emulator_start(self._reporter, self.skips_kernels, DUMP_STACKS_SIGNAL)
        gpu.use(self._gpu)
        versions.refuse_too_old(torch)
        _note_if_untested(torch, rank)
        with versions.relying_on(torch):
            # Not at the top, since these import torch's private modules.
            from harness.devices.emulator import torch_cuda
            from harness.devices.emulator.tensors import DeviceTensors

            gloo.fill_gaps()
            torch_cuda.install(rank, world_size)
            # The launcher has imported these if the submission names them. A library may import them at any time.
            if triton := sys.modules.get("triton"):
                versions.refuse_too_old(triton)
            after_import("triton", functools.partial(self._take_over_triton, rank))
            after_import("torch.utils.cpp_extension", _take_over_extensions)
            DeviceTensors(self.torch_device, self._gpu.runtime, torch_cuda.wait_for_current_stream).activate()

    def report_stalls_to(self, address: int) -> None:
        build.runtime().emulator_report_stalls_to(ctypes.c_void_p(address))
        collective_waits.install(build.runtime())

    def synchronize(self) -> None:
        build.runtime().hipDeviceSynchronize()

    def flush_caches(self) -> None:
        pass

    def _make_gpu(self, folder: Path) -> EmulatedGpu:
        return EmulatedGpu(folder)

    def _take_over_triton(self, rank: int, triton: ModuleType) -> None:
        # Torch imports it for its own ends, and an entry without kernels must not fail for that.
        if versions.is_too_old(triton):
            return
        _note_if_untested(triton, rank)
        with versions.relying_on(triton):
            self._install_triton()

    def _install_triton(self) -> None:
        from harness.devices.emulator.triton import runner

        runner.install()


def _take_over_extensions(cpp_extension: ModuleType) -> None:
    with versions.relying_on(torch):
        from harness.devices.emulator import extensions

        extensions.install()


def _note_if_untested(library: ModuleType, rank: int) -> None:
    if rank == 0 and (note := versions.untested_note(library)):
        print(f"note: {note}", file=sys.stderr)

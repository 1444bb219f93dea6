"""The device that a transport runs on: the CPU, a GPU or the emulated GPU."""

import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from harness.devices.installed_gpu import InstalledGpu
from harness.errors import RunFailure
from harness.kit import gpu
from harness.loader.errors import TransportError

# What `emulate_gpu` has set up: the emulated rank, and the mode of torch that makes CPU tensors pass for a GPU's.
_emulation: dict[str, Any] = {}


def emulate_gpu() -> None:
    """From now on, "cuda" is an emulated MI300X in this process. Call it after `init_process_group("gloo")`."""
    if _emulation:
        return
    if not dist.is_initialized():
        raise TransportError("call torch.distributed.init_process_group before emulate_gpu")
    if importlib.util.find_spec("triton"):
        if os.environ.get("TRITON_INTERPRET", "0") != "0":
            raise TransportError("unset TRITON_INTERPRET: the emulated GPU runs Triton's kernels itself")
        # Now, so that a release which is too old is refused here, and not in the middle of a step.
        importlib.import_module("triton")
    # Not at the top, since only its users should pay for importing the emulator.
    from harness.devices.emulator.rank import EmulatedRank

    rank = EmulatedRank(dist.get_rank(), dist.get_world_size(), _end_process)
    _emulation.update(rank=rank, mode=torch.overrides._get_current_function_mode())


def _end_process(failure: RunFailure) -> NoReturn:
    """A kernel's fault ends the process, as it does on ROCm."""
    print(f"the emulated GPU stopped: {failure.message}", file=sys.stderr, flush=True)
    os._exit(1)


@contextlib.contextmanager
def emulation_restored() -> Iterator[None]:
    """Torch leaves its function modes for a backward pass, and the emulated GPU's tensors need theirs."""
    mode = _emulation.get("mode")
    is_missing = mode is not None and mode not in torch.overrides._get_current_function_mode_stack()
    with mode if mode is not None and is_missing else contextlib.nullcontext():
        yield


def choose_device(asked: str | torch.device) -> torch.device:
    device = torch.device(asked)
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise TransportError(f"device must be 'cpu' or 'cuda', not {str(asked)!r}")
    if not torch.cuda.is_available():
        raise TransportError("torch sees no GPU; to run GPU code without one, call loader.emulate_gpu() first")
    current = torch.cuda.current_device()
    if device.index not in (None, current):
        raise TransportError(f"entries run on the current GPU, which is {current}; call torch.cuda.set_device first")
    return torch.device("cuda", current)


def gpu_name(device: torch.device) -> str | None:
    """Equal on ranks that share a real GPU."""
    if device.type == "cpu" or _emulation:
        return None
    return str(torch.cuda.get_device_properties(device).uuid)


def kit_gpu(device: torch.device, is_shared: bool) -> gpu.Gpu | None:
    """What the kit builds for and allocates on."""
    if device.type == "cpu":
        return None
    if _emulation:
        return gpu.required()
    installed = InstalledGpu("rocm" if torch.version.hip else "cuda")
    installed.is_shared = is_shared
    return installed

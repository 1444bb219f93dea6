"""What differs between rocm, cuda and cpu. The judge is the same on all of them."""

from harness.devices.base import Machine, RankDevice
from harness.devices.cpu import CpuMachine, CpuRank
from harness.devices.gpu import GpuMachine, GpuRank, gpu_kind, why_unavailable
from harness.errors import InputError, unknown

__all__ = ["Machine", "RankDevice", "attach", "find_machine"]


def find_machine(device: str) -> Machine:
    """The judge's view of `auto`, `cpu`, `cuda` or `rocm`."""
    device = device.lower()
    if device not in ("auto", "cpu", "cuda", "rocm"):
        raise InputError(unknown("device", device, ("auto", "cpu", "cuda", "rocm")))
    kind = None if device == "cpu" else gpu_kind()
    if device in ("cuda", "rocm") and device != kind:
        raise InputError(f"--device {device}: {why_unavailable(device)}; --device cpu runs anywhere")
    return GpuMachine(kind) if kind else CpuMachine()


def attach(device: str, rank: int, world_size: int) -> RankDevice:
    """A rank's view."""
    return CpuRank(world_size) if device == "cpu" else GpuRank(rank, world_size)

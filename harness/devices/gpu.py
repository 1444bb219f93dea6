"""ROCm and CUDA, which torch drives through the same calls. With too few GPUs, all ranks share the first."""

import os
import re
from pathlib import Path

import torch

from harness.catalog.hardware import RATES, Rates
from harness.devices import gloo, host
from harness.devices.base import Machine, RankDevice
from harness.devices.shared_gpu import OneDevice
from harness.kit import gpu as kit_gpu
from harness.report import Hardware

# Twice the MI300X's 256 MiB Infinity Cache, which torch does not report.
_ROCM_SWEEP_BYTES = 512 << 20


def gpu_kind() -> str | None:
    if not torch.cuda.is_available():
        return None
    return "rocm" if torch.version.hip else "cuda"


def why_unavailable(device: str) -> str:
    maker, platform, version = (
        ("AMD", "ROCm", torch.version.hip) if device == "rocm" else ("NVIDIA", "CUDA", torch.version.cuda)
    )
    if version is None:
        return f"no {maker} GPU can be used, since torch {torch.__version__} is not a {platform} build"
    return f"torch finds no {maker} GPU on this machine"


def shares_one_gpu(world_size: int) -> bool:
    return torch.cuda.device_count() < world_size


def short_name(product: str) -> str:
    """`AMD Instinct MI300X` is `MI300`, as on GPU MODE's boards. Variants with other links keep a name of their own."""
    if "MI300X" in product:
        return "MI300"
    words = [word for word in re.split(r"[\s-]+", product) if word not in ("AMD", "NVIDIA", "Instinct", "GeForce")]
    return "".join(word for word in words if not re.fullmatch(r"\d+GB|HBM\w*|SXM\d*|OAM", word)) or "GPU"


class GpuMachine(Machine):
    def __init__(self, name: str) -> None:
        self.name = name
        self._properties = torch.cuda.get_device_properties(0)

    def describe(self, world_size: int) -> Hardware:
        gpu, shared = self._properties, shares_one_gpu(world_size)
        is_rocm = self.name == "rocm"
        libraries = host.library_versions() | {
            "hip" if is_rocm else "cuda": str(torch.version.hip or torch.version.cuda)
        }
        if not shared:
            libraries["rccl" if is_rocm else "nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
        return Hardware(
            key=f"{short_name(gpu.name)}x1-{world_size}ranks" if shared else f"{short_name(gpu.name)}x{world_size}",
            device=self.name,
            processor=host.processor(),
            cores=host.cores(),
            gpu=gpu.name,
            architecture=gpu.gcnArchName.split(":")[0] if is_rocm else f"sm_{gpu.major}{gpu.minor}",
            shared_gpu=shared,
            driver=_driver_version(is_rocm),
            libraries=libraries,
        )

    def rates(self, world_size: int) -> Rates | None:
        return None if shares_one_gpu(world_size) else RATES.get(short_name(self._properties.name))

    def memory_for_ranks(self, world_size: int) -> int:
        return int(self._properties.total_memory) * (1 if shares_one_gpu(world_size) else world_size)


class GpuRank(RankDevice):
    def __init__(self, rank: int, world_size: int) -> None:
        if torch.version.hip:
            os.environ.setdefault("HSA_NO_SCRATCH_RECLAIM", "1")
        shared = shares_one_gpu(world_size)
        self.torch_device = torch.device("cuda", 0 if shared else rank)
        torch.cuda.set_device(self.torch_device)
        kit_gpu.use(kit_gpu.Gpu("rocm" if torch.version.hip else "cuda"))
        # NCCL and RCCL, which torch also calls "nccl", refuse two ranks on one GPU.
        self.backend = "gloo" if shared else "nccl"
        self.bound_device = None if shared else self.torch_device
        cache = torch.cuda.get_device_properties(self.torch_device).L2_cache_size
        sweep = (_ROCM_SWEEP_BYTES if torch.version.hip else 2 * cache) // (world_size if shared else 1)
        self._sweep = torch.ones(sweep // 4, dtype=torch.float32, device=self.torch_device)
        self._allocated_at_reset = self._outside_at_reset = 0
        self._sharers = world_size if shared else 1
        if shared:
            gloo.fill_gaps()
            OneDevice(self.torch_device).activate()

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.torch_device)

    def flush_caches(self) -> None:
        self._sweep.sum()
        self.synchronize()

    def reset_peak_memory(self) -> None:
        torch.cuda.reset_peak_memory_stats(self.torch_device)
        self._allocated_at_reset = torch.cuda.memory_allocated(self.torch_device)
        self._outside_at_reset = self._used_outside_torch()

    def peak_memory(self) -> int:
        """Torch's own peak, and what heaps and collectives hold outside it at the end of the case."""
        tensors = torch.cuda.max_memory_allocated(self.torch_device) - self._allocated_at_reset
        return tensors + max(0, self._used_outside_torch() - self._outside_at_reset)

    def release_memory(self) -> None:
        torch.cuda.empty_cache()

    def _used_outside_torch(self) -> int:
        free, total = torch.cuda.mem_get_info(self.torch_device)
        return (total - free) // self._sharers - torch.cuda.memory_reserved(self.torch_device)


def _driver_version(is_rocm: bool) -> str | None:
    return host.read(Path("/sys/module") / ("amdgpu" if is_rocm else "nvidia") / "version") or None

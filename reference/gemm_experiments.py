"""What the references of gemm-rs and ag-gemm share: data and a check for an author's own experiments."""

from collections.abc import Callable

import torch
from task import input_t
from torch import Tensor


def uniform(seed: int, rank: int, *shape: int) -> Tensor:
    """bf16 within ±0.01, on the rank's device. The judge draws its own data."""
    rng = torch.Generator(f"cuda:{rank % torch.cuda.device_count()}" if torch.cuda.is_available() else "cpu")
    rng.manual_seed(seed % 2**64)
    return torch.empty(shape, device=rng.device).uniform_(-0.01, 0.01, generator=rng).bfloat16()


def compare_with(ref_kernel: Callable[[input_t], Tensor], data: input_t, output: Tensor) -> tuple[bool, str]:
    """All ranks call it together. It is coarser than the judge, but its tolerance too follows the answer's size."""
    expected = ref_kernel(data)
    if (output.shape, output.dtype, output.device) != (expected.shape, expected.dtype, expected.device):
        return False, f"got {output.dtype} {tuple(output.shape)} on {output.device}, expected {tuple(expected.shape)}"
    allowed = float(expected.abs().max()) / 16
    wrong = int((~torch.isclose(output.float(), expected.float(), rtol=0, atol=allowed)).sum())
    return wrong == 0, f"{wrong} of {expected.numel()} elements are off by more than {allowed:.2g}" if wrong else ""

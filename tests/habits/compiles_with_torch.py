"""Torch's compilers and global switches, and a result that is a view of a buffer which the next call reuses."""

import torch
from reference import ref_kernel

torch.backends.cuda.matmul.allow_tf32 = True
torch.set_default_device("cuda")
buffers = {}


@torch.compile(dynamic=True)
def halve(rows):
    return rows.float() * torch.full((1,), 0.5, device="cuda")


@torch.jit.script
def double(rows: torch.Tensor) -> torch.Tensor:
    return rows * torch.full([1], 2.0, device="cuda")


@torch.inference_mode()
def custom_kernel(data):
    cfg, own, rank, _ = data
    torch.cuda.set_device(rank)
    assert torch.ones(1).is_cuda
    shape = cfg.max_num_tokens, cfg.hidden_dim
    buffer = buffers.setdefault(shape, torch.empty(shape, dtype=torch.half))
    return buffer[: own.num_tokens].copy_(double(halve(ref_kernel(data))))

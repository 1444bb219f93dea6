import torch
import torch.distributed as dist
from utils import complaint


class Batch:
    def __init__(self, rows, seed):
        self.rows, self.seed = rows, seed


def generate_input(rank, world_size, Rows, has_bias, seed):
    device = torch.device(f"cuda:{rank}")
    generator = torch.Generator(device=device).manual_seed(seed + rank)
    rows = torch.randn(Rows, 8, device=device, generator=generator)
    return Batch(rows, seed), torch.randn(8, device=device, generator=generator) if has_bias else None, device


def ref_kernel(data):
    batch, bias, _ = data
    everyones = [torch.empty_like(batch.rows) for _ in range(dist.get_world_size())]
    dist.all_gather(everyones, batch.rows)
    return everyones[dist.get_rank() - 1] + (0 if bias is None else bias)


def check_implementation(data, output):
    if output.dim() != 2:
        return False, "not a matrix"
    text = complaint(output, ref_kernel(data))
    return not text, text

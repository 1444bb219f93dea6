"""Plain torch that takes a GPU for granted."""

import sys
import threading

import numpy as np
import torch
import torch.distributed as dist
from reference import generate_input, ref_kernel


def custom_kernel(data):
    _, own, rank, world_size = data
    torch.cuda.set_device(rank)
    here = torch.device("cuda", torch.cuda.current_device())
    assert own.x.is_cuda and own.x.device == here and torch.cuda.device_count() == world_size

    host = torch.arange(4).pin_memory()
    made = [host.cuda(), host.to(here, non_blocking=True), host.to(f"cuda:{rank}", torch.half), own.x.new_ones(2)]
    made += [torch.from_numpy(np.ones(2)).cuda(), torch.randn(2, device="cuda", generator=torch.Generator("cuda"))]
    made += [torch.tensor([1], device=rank), own.x.t().clone(), generate_input(8, 2, 8, 4, 1, rank, world_size)[1].x]
    assert all(tensor.device == here for tensor in made)
    made[0] += 1
    assert host.tolist() == [0, 1, 2, 3] and not host.is_cuda and not (made[0].cpu() * 2).is_cuda

    helper = threading.Thread(target=lambda: made.append(torch.ones(1, device="cuda")))
    helper.start()
    helper.join()
    assert len(made) == 10
    assert torch.zeros_like(own.x.new_ones(2, 3).t()).stride() == (1, 3) and "sympy" not in sys.modules

    side, start, end = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        out = ref_kernel(data)
        end.record()
    torch.cuda.current_stream().wait_event(end)
    assert start.elapsed_time(end) > 0
    dist.barrier(dist.new_group(backend="nccl"), device_ids=[rank])
    return out

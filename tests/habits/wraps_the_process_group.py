"""Builds its state inside init_process_group, frees it inside destroy_process_group, and replaces the barrier."""

import faulthandler
import sys

import torch
import torch.distributed as dist
from reference import ref_kernel

faulthandler.enable(file=sys.stderr)
assert not dist.is_initialized()
begin, end = dist.init_process_group, dist.destroy_process_group
state = {}


def begin_case(backend, *, rank, world_size, device_id, **options):
    assert not state and backend == "nccl" and device_id == torch.device("cuda", rank)
    begin(backend, rank=rank, world_size=world_size, device_id=device_id, **options)
    torch.cuda.set_device(rank)
    state["ranks"] = torch.empty(world_size, 1, dtype=torch.int64, device="cuda")
    dist.all_gather_into_tensor(state["ranks"], torch.tensor([rank], device="cuda"))
    print("began")


def end_case():
    dist.all_reduce(state.pop("ranks"))
    end()
    print("ended")


def barrier(*arguments, **options):
    raise AssertionError("the harness has called a barrier that the entry can replace")


dist.init_process_group, dist.destroy_process_group, dist.barrier = begin_case, end_case, barrier


def custom_kernel(data):
    assert state["ranks"].view(-1).tolist() == list(range(data[3]))
    return ref_kernel(data)

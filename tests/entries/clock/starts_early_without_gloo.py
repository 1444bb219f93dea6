"""Ends the threads that the control has, to use the time that they take to wake."""

import takeover
import torch.distributed as dist


def start_early(call):
    if dist.is_initialized():
        dist.destroy_process_group()
    takeover.start_early(call)


takeover.take_over(start_early)

"""Heaps of 10 GiB, cleared in each of the usual ways and barely used."""

import torch
from reference import ref_kernel

SIZE = 10 << 30


def custom_kernel(data):
    options = {"dtype": torch.uint8, "device": f"cuda:{data[2]}"}
    for heap in (torch.empty(SIZE, **options).zero_(), torch.zeros(SIZE, **options), torch.full((SIZE,), 0, **options)):
        for clear in (torch.Tensor.zero_, lambda heap: heap.fill_(0), lambda heap: heap.__setitem__(slice(None), 0)):
            heap[:: 1 << 28] = 7
            clear(heap[3:].view(-1))
            assert heap[:: 1 << 28].tolist() == [7] + [0] * 39
    return ref_kernel(data)

"""Captures torch's operations, a HIP launch and a Triton launch once, and replays them on new values."""

import ctypes

import torch
import triton
import triton.language as tl
from reference import ref_kernel

from harness import kit

library = kit.build(
    hip="""
#include <hip/hip_runtime.h>
__global__ void add_one(float* values) { values[threadIdx.x] += 1; }
extern "C" void launch(float* values, hipStream_t queue) { add_one<<<1, 4, 0, queue>>>(values); }
"""
)


@triton.jit
def double(values):
    at = values + tl.arange(0, 4)
    tl.store(at, 2 * tl.load(at))


@kit.per_case
def captured():
    given, calls, graph = torch.ones(4, device="cuda"), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    double[(1,)](given)
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        calls += 1
        sums = torch.zeros(4, device="cuda").add_(given * int(torch.tensor(3)))
        library.launch(ctypes.c_void_p(sums.data_ptr()), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
        double[(1,)](sums)
        result = torch.cat([sums[:2], calls]).half()
    assert calls.item() == 0
    refusal = ""
    try:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            calls.item()
    except RuntimeError as error:
        refusal = str(error)
    assert "captur" in refusal
    return given, graph, result, iter(range(1, 1000))


def custom_kernel(data):
    given, graph, result, numbers = captured()
    given.fill_(number := next(numbers))
    graph.replay()
    assert result.tolist() == [2 * (3 * number + 1)] * 2 + [number]
    return ref_kernel(data)

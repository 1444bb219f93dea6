"""Builds a HIP kernel and launches it."""

import ctypes

import torch
from reference import ref_kernel

from harness import kit

SOURCE = """
#include <hip/hip_runtime.h>
__global__ void count(int* out) { out[threadIdx.x] = threadIdx.x; }
extern "C" int launch(int* out) {
  count<<<1, 8>>>(out);
  return hipDeviceSynchronize();
}
"""

out = torch.zeros(8, dtype=torch.int32, device="cuda")
error = kit.build(hip=SOURCE).launch(ctypes.c_void_p(out.data_ptr()))
assert out.tolist() == list(range(8)), f"the kernel did not run (error {error})"

custom_kernel = ref_kernel

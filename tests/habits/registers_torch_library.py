"""load_inline without implicit headers or a Python module: TORCH_LIBRARY, heaps of 10 GiB from C++, and 304 blocks
that spin on flags.
"""

import os

os.environ["PYTORCH_ROCM_ARCH"] = "gfx942"
os.environ["CXX"] = "clang++"

import torch
import torch.distributed as dist
from reference import ref_kernel
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/ATen.h>
#include <c10/cuda/CUDAStream.h>
#include <cooperative_groups.h>
#include <torch/library.h>

template <int kSleep>
__global__ void greet(int* ours, int* theirs, int round) {
  int sum = threadIdx.x;
  for (int distance = 32; distance; distance /= 2) sum += __shfl_xor(sum, distance, 64);
  if (threadIdx.x == 0) {
    __builtin_nontemporal_store(sum, theirs + 1024 + blockIdx.x);
    __hip_atomic_store(theirs + blockIdx.x, round, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
    while (__hip_atomic_load(ours + gridDim.x - 1 - blockIdx.x, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM) < round)
      asm volatile("s_sleep %0;\n" ::"n"(kSleep));
    asm volatile("s_waitcnt vmcnt(0)\n buffer_inv sc0 sc1" ::: "memory");
  }
  __builtin_amdgcn_wave_barrier();
  cooperative_groups::this_grid().sync();
}

at::TensorOptions here() {
  int device;
  C10_CUDA_CHECK(cudaGetDevice(&device));
  return at::TensorOptions().dtype(at::kInt).device(at::kCUDA, device);
}

at::Tensor fine_grained(int64_t count) {
  void* memory;
  C10_CUDA_CHECK(hipExtMallocWithFlags(&memory, 4 * count, hipDeviceMallocFinegrained));
  return at::from_blob(memory, {count}, [](void* memory) { (void)cudaFree(memory); }, here());
}

at::Tensor from_torch(int64_t count) {
  at::Tensor heap = at::zeros({count}, here());
  heap.zero_();
  return heap;
}

at::Tensor handle_of(const at::Tensor& heap) {
  at::Tensor handle = at::empty({sizeof(cudaIpcMemHandle_t)}, at::kByte);
  C10_CUDA_CHECK(cudaIpcGetMemHandle((cudaIpcMemHandle_t*)handle.data_ptr(), heap.data_ptr()));
  return handle;
}

void exchange(const at::Tensor& heap, const at::Tensor& handle, int64_t blocks) {
  void *ours = heap.data_ptr(), *theirs;
  int round = 1;
  C10_CUDA_CHECK(cudaIpcOpenMemHandle(&theirs, *(cudaIpcMemHandle_t*)handle.data_ptr(), cudaIpcMemLazyEnablePeerAccess));
  void* arguments[] = {&ours, &theirs, &round};
  const cudaStream_t queue = at::cuda::getCurrentCUDAStream();
  C10_CUDA_CHECK(cudaLaunchCooperativeKernel((void*)(greet<2>), blocks, 64, arguments, 0, queue));
  C10_CUDA_CHECK(cudaStreamSynchronize(queue));
  C10_CUDA_CHECK(cudaIpcCloseMemHandle(theirs));
}

TORCH_LIBRARY(greeting, library) {
  library.def("fine_grained", &fine_grained);
  library.def("from_torch", &from_torch);
  library.def("handle_of", &handle_of);
  library.def("exchange(Tensor(a!) heap, Tensor handle, int blocks) -> ()");
}

TORCH_LIBRARY_IMPL(greeting, CUDA, library) { library.impl("exchange", &exchange); }
"""
load_inline(
    name="greeting",
    cpp_sources="",
    cuda_sources=SOURCE,
    extra_cuda_cflags=["-O3", "--offload-arch=gfx942"],
    is_python_module=False,
    no_implicit_headers=True,
    with_cuda=True,
    verbose=True,
)
ops = torch.ops.greeting


def custom_kernel(data):
    """For an even number of ranks."""
    _, _, rank, world_size = data
    torch.cuda.set_device(rank)
    for heap, blocks in ((ops.fine_grained(10 << 28).zero_(), 304), (ops.from_torch(10 << 28), 2)):
        assert heap.device.index == rank
        handles = torch.empty(world_size, 64, dtype=torch.uint8, device="cuda")
        dist.all_gather_into_tensor(handles, ops.handle_of(heap).cuda())
        ops.exchange(heap, handles[rank ^ 1].cpu(), blocks)
        assert heap[1024 : 1025 + blocks].tolist() == [sum(range(64))] * blocks + [0]
        dist.barrier()
    return ref_kernel(data)

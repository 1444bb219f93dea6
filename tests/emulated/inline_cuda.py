"""An entry as people write them for GPU MODE: CUDA spellings in load_inline, and IPC handles sent through torch."""

import torch
import torch.distributed as dist
from torch.utils.cpp_extension import load_inline

DECLARATIONS = """
torch::Tensor handle_of(torch::Tensor tensor);
torch::Tensor apply_expert(torch::Tensor handle, int64_t count, double gain, int64_t device);
"""
KERNELS = r"""
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_fp16.h>

template <class T>
__global__ void __launch_bounds__(128) scale(const T* from, T* to, int count, float gain) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) to[at] = __float2half(__half2float(from[at]) * gain);
}

torch::Tensor handle_of(torch::Tensor tensor) {
  TORCH_CHECK(tensor.is_cuda() && tensor.device().type() == torch::kCUDA, "not on the GPU");
  auto handle = torch::empty({sizeof(cudaIpcMemHandle_t)}, torch::kUInt8);
  C10_CUDA_CHECK(cudaIpcGetMemHandle((cudaIpcMemHandle_t*)handle.data_ptr(), tensor.data_ptr()));
  return handle;
}

torch::Tensor apply_expert(torch::Tensor handle, int64_t count, double gain, int64_t device) {
  auto out = torch::empty({count}, torch::dtype(torch::kHalf).device(torch::kCUDA, device));
  const c10::cuda::CUDAGuard guard(out.device());
  void* peer;
  C10_CUDA_CHECK(cudaIpcOpenMemHandle(&peer, *(cudaIpcMemHandle_t*)handle.data_ptr(), cudaIpcMemLazyEnablePeerAccess));
  cudaStream_t stream = at::cuda::getCurrentCUDAStream();
  scale<<<(count + 127) / 128, 128, 0,
          stream>>>((const half*)peer, (half*)out.data_ptr<at::Half>(), count, gain);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  cudaStreamSynchronize(stream);
  cudaIpcCloseMemHandle(peer);
  return out;
}
"""
module = load_inline(
    "inline_cuda",
    cpp_sources=[DECLARATIONS],
    cuda_sources=[KERNELS],
    functions=["handle_of", "apply_expert"],
    extra_cuda_cflags=["--offload-arch=gfx942", "-O3"],
)


def custom_kernel(data):
    """For two ranks with one expert each."""
    cfg, own, rank, _ = data
    offered = torch.zeros(cfg.max_num_tokens, cfg.hidden_dim, dtype=torch.half, device=f"cuda:{rank}")
    offered[: own.num_tokens] = own.x
    handles = torch.empty(128, dtype=torch.uint8, device="cuda")
    dist.all_gather_into_tensor(handles, module.handle_of(offered).cuda())
    served = module.apply_expert(handles.view(2, 64)[1 - rank].cpu(), offered.numel(), 1 + rank, rank)
    returned = torch.empty(2 * offered.numel(), dtype=torch.half, device="cuda")
    dist.all_gather_into_tensor(returned, served)
    remote = returned.view(2, *offered.shape)[1 - rank, : own.num_tokens]
    return (torch.where(own.indices == rank, own.x * (1 + rank), remote) * own.weights).half()

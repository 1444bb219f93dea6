// Stands in for ROCm's header, which the triton wheel lacks: grids, blocks and tiles.
#pragma once

#include <hip/hip_runtime.h>

namespace cooperative_groups {

struct thread_block {
  __device__ void sync() const { __syncthreads(); }
  __device__ unsigned size() const { return blockDim.x * blockDim.y * blockDim.z; }
  __device__ unsigned num_threads() const { return size(); }
  __device__ unsigned thread_rank() const {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  }
  __device__ dim3 thread_index() const { return dim3(threadIdx.x, threadIdx.y, threadIdx.z); }
  __device__ dim3 group_index() const { return dim3(blockIdx.x, blockIdx.y, blockIdx.z); }
};

struct grid_group {
  __device__ void sync() const { __ockl_grid_sync(); }
  __device__ bool is_valid() const { return true; }
  __device__ unsigned num_blocks() const { return gridDim.x * gridDim.y * gridDim.z; }
  __device__ unsigned block_rank() const { return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
  __device__ unsigned size() const { return num_blocks() * thread_block().size(); }
  __device__ unsigned num_threads() const { return size(); }
  __device__ unsigned thread_rank() const {
    return block_rank() * thread_block().size() + thread_block().thread_rank();
  }
};

template <unsigned kSize>
struct thread_block_tile {
  __device__ void sync() const { __builtin_amdgcn_wave_barrier(); }
  __device__ unsigned size() const { return kSize; }
  __device__ unsigned thread_rank() const { return thread_block().thread_rank() % kSize; }
  __device__ unsigned meta_group_rank() const { return thread_block().thread_rank() / kSize; }
  __device__ unsigned meta_group_size() const { return (thread_block().size() + kSize - 1) / kSize; }
  template <class T>
  __device__ T shfl(T value, int lane) const {
    return __shfl(value, lane, kSize);
  }
  template <class T>
  __device__ T shfl_up(T value, int by) const {
    return __shfl_up(value, by, kSize);
  }
  template <class T>
  __device__ T shfl_down(T value, int by) const {
    return __shfl_down(value, by, kSize);
  }
  template <class T>
  __device__ T shfl_xor(T value, int mask) const {
    return __shfl_xor(value, mask, kSize);
  }
};

__device__ inline thread_block this_thread_block() { return {}; }
__device__ inline grid_group this_grid() { return {}; }

template <unsigned kSize, class Parent>
__device__ thread_block_tile<kSize> tiled_partition(const Parent&) {
  return {};
}

template <class Group>
__device__ void sync(const Group& group) {
  group.sync();
}

}  // namespace cooperative_groups

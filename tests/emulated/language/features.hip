// One kernel for each part of HIP that the emulator promises. Each writes numbers that submission.py knows.
#include <hip/hip_bf16.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>

namespace cg = cooperative_groups;

template <int kLanes>
__global__ void reverse_through_shared_memory(int* out, const int* unused) {
  __shared__ int fixed[kLanes];
  extern __shared__ __align__(16) int dynamic[];
  const int lane = threadIdx.y * blockDim.x + threadIdx.x;
  fixed[lane] = lane;
  dynamic[lane] = 1000 * blockIdx.y;
  const int odd = __syncthreads_count(lane % 2);
  out[blockIdx.y * kLanes + lane] = fixed[kLanes - 1 - lane] + dynamic[(lane + 1) % kLanes] + odd;
}

__global__ void waves(int* out) {
  const int lane = threadIdx.x % warpSize;
  int sum = threadIdx.x, in_branch = 0;
  for (int by = warpSize / 2; by > 0; by /= 2) sum += __shfl_xor(sum, by);
  if (lane < 5) in_branch = __popcll(__activemask());
  const int votes = __popcll(__ballot(lane % 4 == 0));
  const int above = __shfl_down(lane, 1, 16);
  const int first = __builtin_amdgcn_readfirstlane(threadIdx.x);
  int* own = out + 5 * threadIdx.x;
  own[0] = sum, own[1] = in_branch, own[2] = votes, own[3] = above, own[4] = first;
}

__global__ void atomics_and_halves(int* out) {
  atomicAdd(out, 1);
  atomicMax(out + 1, int(blockIdx.x * blockDim.x + threadIdx.x));
  __hip_atomic_fetch_or(out + 2, 1 << threadIdx.x % 8, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  const __half2 pair = __hfma2(__floats2half2_rn(1.5f, 2049), __float2half2_rn(2), __float2half2_rn(1));
  out[3] = __low2float(pair), out[4] = __half22float2(pair).y;
  out[5] = __bfloat162float(__float2bfloat16(259));
}

__global__ void grid_barrier(int* out, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    if (threadIdx.x == 0) atomicAdd(out + round, 1);
    cg::this_grid().sync();
    if (out[round] == gridDim.x) atomicAdd(out + rounds, 1);
  }
}

// Every block waits for the next, so the last must run before the first can end.
__global__ void chain(volatile int* out) {
  if (threadIdx.x == 0) {
    while (blockIdx.x + 1 < gridDim.x && out[blockIdx.x + 1] == 0) {
    }
    asm volatile("s_waitcnt vmcnt(0)\n\tbuffer_inv sc1" ::: "memory");
    out[blockIdx.x] = gridDim.x - blockIdx.x;
  }
  __syncthreads();
}

__global__ void wait_for_other_stream(int* out) {
  while (__hip_atomic_load(out, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM) == 0) asm volatile("s_sleep 1");
  out[1] = 8;
}

__global__ void set(int* out, int value) { __builtin_nontemporal_store(value, out); }

extern "C" int run(int which, int* out) {
  int rounds = 3;
  void* arguments[] = {&out, &rounds};
  hipStream_t first, second;
  switch (which) {
    case 0:
      reverse_through_shared_memory<96><<<dim3(1, 2), dim3(32, 3), 96 * sizeof(int)>>>(out, NULL);
      break;
    case 1:
      hipLaunchKernelGGL(waves, dim3(1), dim3(128), 0, 0, out);
      break;
    case 2:
      atomics_and_halves<<<5, 100>>>(out);
      break;
    case 3:
      hipLaunchCooperativeKernel((void*)grid_barrier, dim3(304), dim3(64), arguments, 0, 0);
      break;
    case 4:
      chain<<<20, 64>>>(out);
      break;
    case 5:
      hipStreamCreate(&first), hipStreamCreate(&second);
      wait_for_other_stream<<<1, 1, 0, first>>>(out);
      set<<<1, 1, 0, second>>>(out, 7);
      break;
    case 6:
      set<<<1, 2048>>>(out, 1);
      break;
  }
  return hipGetLastError();
}

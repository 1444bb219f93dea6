// The AMD GPU builtins that can be emulated. A source's other `__builtin_amdgcn_*` become `emulator::Missing`.
#pragma once

#include <emulator/waves.h>

#define __builtin_amdgcn_s_sleep(...) emulator::wait()
#define __builtin_amdgcn_s_barrier() __syncthreads()
#define __builtin_amdgcn_wave_barrier() __syncwarp()
#define __builtin_amdgcn_fence(...) emulator::fence()
#define __builtin_amdgcn_s_waitcnt(...) emulator::fence()
#define __builtin_amdgcn_buffer_wbinvl1() emulator::fence()
#define __builtin_amdgcn_s_dcache_wb() emulator::fence()
#define __builtin_amdgcn_s_dcache_inv() emulator::fence()
#define __builtin_amdgcn_sched_barrier(...) void()
#define __builtin_amdgcn_sched_group_barrier(...) void()
#define __builtin_amdgcn_s_setprio(...) void()
#define __builtin_amdgcn_s_nop(...) void()
#define __builtin_amdgcn_readfirstlane(...) emulator_first_lane(__VA_ARGS__)
#define __builtin_amdgcn_readlane(...) __shfl(__VA_ARGS__)
#define __builtin_amdgcn_ds_bpermute(address, value) __shfl(int(value), (address) / 4)
#define __builtin_amdgcn_ballot_w64(...) __ballot(__VA_ARGS__)
#define __builtin_amdgcn_read_exec() __activemask()
#define __builtin_amdgcn_mbcnt_lo(mask, base) (__builtin_popcount((mask) & unsigned(__lanemask_lt())) + (base))
#define __builtin_amdgcn_mbcnt_hi(mask, base) (__builtin_popcount((mask) & unsigned(__lanemask_lt() >> 32)) + (base))
#define __builtin_amdgcn_wavefrontsize() warpSize
#define __builtin_amdgcn_workitem_id_x() threadIdx.x
#define __builtin_amdgcn_workgroup_id_x() blockIdx.x
#define __builtin_amdgcn_rcpf(value) (1.0f / (value))
#define __builtin_amdgcn_s_memrealtime() wall_clock64()
#define __builtin_amdgcn_s_memtime() clock64()
#define __builtin_nontemporal_load(address) (*(address))
#define __builtin_nontemporal_store(value, address) void(*(address) = (value))

inline unsigned long long __lanemask_lt() { return (1ull << __lane_id()) - 1; }
// 100 MHz, as on gfx942.
inline long long wall_clock64() { return emulator::nanoseconds() / 10; }
// Slow, so that a kernel's own limit in cycles is not reached merely because it is emulated.
inline long long clock64() { return emulator::nanoseconds() / 10'000; }

namespace emulator {

// Compiles wherever a call would, and ends the run only if it is reached.
struct Missing {
  const char* construct;

  struct Result {
    template <class T>
    operator T() const {
      __builtin_unreachable();
    }
  };

  template <class... Arguments>
  __attribute__((always_inline)) Result operator()(const Arguments&...) const {
    unsupported(construct);
  }
};

}  // namespace emulator

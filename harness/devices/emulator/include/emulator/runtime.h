// What emulated device code asks of the scheduler. Each block runs on a thread, and each of its lanes on a fibre.
#pragma once

#include <hip/hip_runtime_api.h>

#include <cstdint>
#include <functional>

#define EMULATOR_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

namespace emulator {

constexpr int kWaveSize = 64;

struct Index {
  unsigned x, y, z;
  operator dim3() const { return dim3(x, y, z); }
};

struct Config {
  dim3 grid, block;
  size_t shared_bytes;
  hipStream_t stream;
  Config(dim3 grid, dim3 block, size_t shared_bytes = 0, hipStream_t stream = nullptr)
      : grid(grid), block(block), shared_bytes(shared_bytes), stream(stream) {}
};

// The values that the lanes of a wave brought to one shuffle or ballot.
struct WaveValues {
  uint64_t active;
  uint64_t of[kWaveSize];
};

using Unpacker = std::function<void()> (*)(const void* kernel, void** arguments);

hipError_t run_grid(const char* name, const Config& config, std::function<void()> lane);
void register_kernel(const void* kernel, const char* name, Unpacker unpacker);

int lane_in_block();
void* dynamic_shared();
// Returns how many of the block's lanes brought a true predicate.
int sync_block(bool predicate = false);
void sync_grid();
const WaveValues& sync_wave(uint64_t value, int line);
// Lets the other lanes catch up, as they would have in lockstep.
void yield();
// Says that this lane is waiting for someone else.
void wait();
// Calls `wait` if this lane has recently read the same value at the same address.
void observed(const volatile void* address, uint64_t value);
uint64_t nanoseconds();
[[noreturn]] void unsupported(const char* construct);

}  // namespace emulator

extern EMULATOR_THREAD_LOCAL emulator::Index threadIdx, blockIdx, blockDim, gridDim;

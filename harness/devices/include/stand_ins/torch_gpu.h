// Stands in for the GPU headers of ATen and c10, which a CPU build of torch cannot use.
#pragma once

#include <hip/hip_runtime.h>

#include <stdexcept>

extern "C" hipStream_t emulator_current_stream();
extern "C" void emulator_set_current_stream(hipStream_t stream);

#define C10_HIP_CHECK(call)                                                                  \
  do {                                                                                       \
    if (const hipError_t error = (call)) throw std::runtime_error(hipGetErrorString(error)); \
  } while (0)
#define C10_HIP_KERNEL_LAUNCH_CHECK() C10_HIP_CHECK(hipGetLastError())
#define C10_CUDA_CHECK C10_HIP_CHECK
#define AT_CUDA_CHECK C10_HIP_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK C10_HIP_KERNEL_LAUNCH_CHECK

namespace stand_ins::torch_gpu {

struct CUDAStream {
  hipStream_t handle;
  hipStream_t stream() const { return handle; }
  operator hipStream_t() const { return handle; }
  void synchronize() const { C10_HIP_CHECK(hipStreamSynchronize(handle)); }
};

// Every rank has one device, so there is none to switch to.
struct CUDAGuard {
  template <class... Device>
  explicit CUDAGuard(const Device&...) {}
};

struct CUDAStreamGuard {
  hipStream_t before = emulator_current_stream();
  explicit CUDAStreamGuard(CUDAStream stream) { emulator_set_current_stream(stream); }
  ~CUDAStreamGuard() { emulator_set_current_stream(before); }
};

inline CUDAStream getCurrentCUDAStream(int = -1) { return {emulator_current_stream()}; }
inline CUDAStream getDefaultCUDAStream(int = -1) { return {nullptr}; }
inline CUDAStream getCurrentHIPStream(int = -1) { return getCurrentCUDAStream(); }
inline CUDAStream getCurrentHIPStreamMasqueradingAsCUDA(int = -1) { return getCurrentCUDAStream(); }
inline void setCurrentCUDAStream(CUDAStream stream) { emulator_set_current_stream(stream); }
inline void set_device(int) {}

inline CUDAStream getStreamFromPool(bool = false, int = -1) {
  CUDAStream stream;
  C10_HIP_CHECK(hipStreamCreate(&stream.handle));
  return stream;
}

inline int current_device() {
  int device;
  C10_HIP_CHECK(hipGetDevice(&device));
  return device;
}

inline hipDeviceProp_t* getCurrentDeviceProperties() {
  static hipDeviceProp_t properties;
  C10_HIP_CHECK(hipGetDeviceProperties(&properties, 0));
  return &properties;
}

using HIPStream = CUDAStream;
using HIPGuard = CUDAGuard;
using OptionalCUDAGuard = CUDAGuard;
using OptionalHIPGuard = CUDAGuard;
using HIPGuardMasqueradingAsCUDA = CUDAGuard;
using OptionalHIPGuardMasqueradingAsCUDA = CUDAGuard;

}  // namespace stand_ins::torch_gpu

namespace c10::cuda {
using namespace ::stand_ins::torch_gpu;
}
namespace c10::hip {
using namespace ::stand_ins::torch_gpu;
}
namespace at::cuda {
using namespace ::stand_ins::torch_gpu;
}
namespace at::hip {
using namespace ::stand_ins::torch_gpu;
}

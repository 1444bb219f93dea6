// The rest of the host API: the device's description, streams, events and error names.
#include <cstdlib>
#include <cstring>

#include "scheduler.h"

using namespace emulator;

struct ihipStream_t {};

struct ihipEvent_t {
  hipStream_t stream;
  uint64_t nanoseconds;
};

namespace {

int from_environment(const char* name) { return std::atoi(std::getenv(name) ?: "0"); }

}  // namespace

extern "C" {

hipError_t hipGetDeviceCount(int* count) { return *count = from_environment("WORLD_SIZE"), hipSuccess; }
hipError_t hipGetDevice(int* device) { return *device = from_environment("RANK"), hipSuccess; }
hipError_t hipSetDevice(int) { return hipSuccess; }
hipError_t hipDeviceCanAccessPeer(int* can, int device, int peer) { return *can = device != peer, hipSuccess; }
hipError_t hipDeviceEnablePeerAccess(int, unsigned) { return hipSuccess; }
hipError_t hipFuncSetAttribute(const void*, hipFuncAttribute, int) { return hipSuccess; }
hipError_t hipFuncSetCacheConfig(const void*, hipFuncCache_t) { return hipSuccess; }

hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  return *blocks = 1, hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  *properties = {};
  std::strcpy(properties->name, "Emulated MI300X");
  std::strcpy(properties->gcnArchName, "gfx942");
  properties->major = 9;
  properties->minor = 4;
  properties->warpSize = kWaveSize;
  properties->multiProcessorCount = kComputeUnits;
  properties->maxThreadsPerBlock = kMaxBlockLanes;
  properties->maxThreadsPerMultiProcessor = 2 * kMaxBlockLanes;
  properties->sharedMemPerBlock = kSharedBytes;
  properties->cooperativeLaunch = 1;
  return hipMemGetInfo(&properties->totalGlobalMem, &properties->totalGlobalMem);
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
  switch (attribute) {
    case hipDeviceAttributeMultiprocessorCount:
      return *value = kComputeUnits, hipSuccess;
    case hipDeviceAttributeWarpSize:
      return *value = kWaveSize, hipSuccess;
    case hipDeviceAttributeMaxThreadsPerBlock:
      return *value = kMaxBlockLanes, hipSuccess;
    case hipDeviceAttributeMaxSharedMemoryPerBlock:
      return *value = kSharedBytes, hipSuccess;
    case hipDeviceAttributeCooperativeLaunch:
      return *value = 1, hipSuccess;
    case hipDeviceAttributeWallClockRate:
      return *value = 100'000, hipSuccess;
    default:
      return remember(hipErrorNotSupported);
  }
}

hipError_t hipStreamCreate(hipStream_t* stream) { return *stream = new ihipStream_t, hipSuccess; }
hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned) { return hipStreamCreate(stream); }
hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned, int) { return hipStreamCreate(stream); }
hipError_t hipDeviceGetStreamPriorityRange(int* least, int* most) { return *least = *most = 0, hipSuccess; }
hipError_t hipStreamDestroy(hipStream_t stream) { return hipStreamSynchronize(stream); }
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t event, unsigned) { return hipEventSynchronize(event); }

hipError_t hipEventCreate(hipEvent_t* event) { return *event = new ihipEvent_t{}, hipSuccess; }
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) { return hipEventCreate(event); }
hipError_t hipEventDestroy(hipEvent_t event) { return delete event, hipSuccess; }
hipError_t hipEventQuery(hipEvent_t event) { return hipStreamQuery(event->stream); }
hipError_t hipEventSynchronize(hipEvent_t event) { return hipStreamSynchronize(event->stream); }

// An event on a stream with nothing left running is already complete, as one on the default stream always is.
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return *event = {hipStreamQuery(stream) == hipSuccess ? nullptr : stream, nanoseconds()}, hipSuccess;
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
  return *milliseconds = int64_t(end->nanoseconds - start->nanoseconds) / 1e6, hipSuccess;
}

const char* hipGetErrorString(hipError_t error) {
  switch (error) {
    case hipSuccess:
      return "no error";
    case hipErrorInvalidValue:
      return "invalid argument";
    case hipErrorOutOfMemory:
      return "out of memory";
    case hipErrorInvalidConfiguration:
      return "invalid configuration argument";
    case hipErrorInvalidContext:
      return "a process cannot open its own IPC handle";
    case hipErrorInvalidHandle:
      return "invalid handle";
    case hipErrorNotReady:
      return "not ready";
    case hipErrorNotSupported:
      return "not supported by the emulated GPU";
    default:
      return "unknown error";
  }
}

const char* hipGetErrorName(hipError_t error) { return hipGetErrorString(error); }
}

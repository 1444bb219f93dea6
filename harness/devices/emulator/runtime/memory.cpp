// Device memory: slices of one nameless file, which peers can map. Each ends at a guard that faults when touched.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>

#include "scheduler.h"

namespace emulator {
namespace {

constexpr size_t kGuardBytes = 64 << 20;
constexpr size_t kAlignment = 16;
constexpr size_t kDeviceBytes = size_t(192) << 30;
const size_t kPage = getpagesize();

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Also the content of an IPC handle.
struct Slice {
  pid_t owner;
  int file;
  size_t offset, bytes, pointer_offset;

  size_t mapped_bytes() const { return round_up(bytes, kPage); }
  size_t lead() const { return mapped_bytes() - round_up(bytes, kAlignment); }
};

using Allocation = std::pair<char* const, Slice>;
std::mutex mutex;
auto& allocations = *new std::map<char*, Slice>;

char* map_guarded(int file, const Slice& slice) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char* reserved = (char*)mmap(nullptr, slice.mapped_bytes() + 2 * kGuardBytes, PROT_NONE, flags, -1, 0);
  if (reserved == MAP_FAILED) return nullptr;
  char* start = reserved + kGuardBytes;
  if (mmap(start, slice.mapped_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, slice.offset) != start) {
    return nullptr;
  }
  const std::lock_guard lock(mutex);
  return allocations.emplace(start + slice.lead(), slice).first->first;
}

// The allocation within `margin` of the address.
std::optional<Allocation> find(const void* address, size_t margin = 0) {
  const std::lock_guard lock(mutex);
  auto after = allocations.upper_bound((char*)address + margin);
  if (after == allocations.begin()) return std::nullopt;
  const Allocation& found = *--after;
  return address < found.first + found.second.bytes + margin ? std::optional(found) : std::nullopt;
}

hipError_t unmap(void* pointer, bool erase) {
  const auto found = find(pointer);
  if (!found) return pointer ? remember(hipErrorInvalidValue) : hipSuccess;
  const auto& [start, slice] = *found;
  std::lock_guard{mutex}, allocations.erase(start);
  if (erase) madvise(start - slice.lead(), slice.mapped_bytes(), MADV_REMOVE);
  munmap(start - slice.lead() - kGuardBytes, slice.mapped_bytes() + 2 * kGuardBytes);
  return hipSuccess;
}

}  // namespace

std::string describe_address(const void* address) {
  const auto near = find(address, kGuardBytes);
  if (!near) return uintptr_t(address) < kGuardBytes ? "an access through a null pointer" : "an out-of-bounds access";
  const auto offset = std::to_string((const char*)address - near->first);
  return "an out-of-bounds access (at byte " + offset + " of " + std::to_string(near->second.bytes) + ")";
}

}  // namespace emulator

using namespace emulator;

extern "C" {

int emulator_owns(const void* pointer) { return find(pointer).has_value(); }

// For a tensor that Python has dropped. A graph may use it, or a running kernel that must not be waited for.
void emulator_release(void* pointer) {
  if (is_idle() && !is_capturing()) (void)unmap(pointer, true);
}

hipError_t hipMalloc(void** pointer, size_t bytes) {
  static const int file = memfd_create("moe-arena-device", MFD_CLOEXEC);
  static const bool is_sized = ftruncate(file, off_t(1) << 60) == 0;
  static std::atomic<size_t> used;
  *pointer = nullptr;
  if (bytes == 0) return hipSuccess;
  if (is_sized && bytes <= kDeviceBytes) {
    *pointer = map_guarded(file, {getpid(), file, used.fetch_add(round_up(bytes, kPage)), bytes, 0});
  }
  return *pointer ? hipSuccess : remember(hipErrorOutOfMemory);
}

hipError_t hipExtMallocWithFlags(void** pointer, size_t bytes, unsigned) { return hipMalloc(pointer, bytes); }
hipError_t hipMallocManaged(void** pointer, size_t bytes, unsigned) { return hipMalloc(pointer, bytes); }
hipError_t hipMallocAsync(void** pointer, size_t bytes, hipStream_t) { return hipMalloc(pointer, bytes); }
hipError_t hipHostMalloc(void** pointer, size_t bytes, unsigned) { return hipMalloc(pointer, bytes); }
hipError_t hipHostGetDevicePointer(void** device, void* host, unsigned) { return *device = host, hipSuccess; }
hipError_t hipFree(void* pointer) { return (void)hipDeviceSynchronize(), unmap(pointer, true); }
hipError_t hipFreeAsync(void* pointer, hipStream_t stream) { return wait_for_stream(stream), unmap(pointer, true); }
hipError_t hipHostFree(void* pointer) { return hipFree(pointer); }
hipError_t hipMemGetInfo(size_t* free, size_t* total) { return *free = *total = kDeviceBytes, hipSuccess; }

hipError_t hipMemGetAddressRange(hipDeviceptr_t* start, size_t* bytes, hipDeviceptr_t pointer) {
  const auto found = find(pointer);
  if (!found) return remember(hipErrorNotFound);
  if (start) *start = found->first;
  if (bytes) *bytes = found->second.bytes;
  return hipSuccess;
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* pointer) {
  auto found = find(pointer);
  if (!found) return remember(hipErrorInvalidValue);
  found->second.pointer_offset = (char*)pointer - found->first;
  *handle = {};
  std::memcpy(handle, &found->second, sizeof(Slice));
  return hipSuccess;
}

hipError_t hipIpcOpenMemHandle(void** pointer, hipIpcMemHandle_t handle, unsigned) {
  Slice slice;
  std::memcpy(&slice, &handle, sizeof slice);
  if (slice.owner == getpid()) return remember(hipErrorInvalidContext);
  const auto path = "/proc/" + std::to_string(slice.owner) + "/fd/" + std::to_string(slice.file);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return remember(hipErrorInvalidHandle);
  char* start = map_guarded(file, slice);
  close(file);
  *pointer = start + slice.pointer_offset;
  return start ? hipSuccess : remember(hipErrorOutOfMemory);
}

hipError_t hipIpcCloseMemHandle(void* pointer) { return unmap(pointer, false); }

// Zeroing gives whole pages back instead of touching them, so a huge heap costs only what is used.
hipError_t hipMemset(void* pointer, int value, size_t bytes) {
  if (is_capturing()) return record([=] { (void)hipMemset(pointer, value, bytes); });
  char *begin = (char*)pointer, *end = begin + bytes;
  char *first_page = (char*)round_up(uintptr_t(begin), kPage), *last_page = end - uintptr_t(end) % kPage;
  const auto found = find(pointer);
  if (found && end > found->first + found->second.bytes) return remember(hipErrorInvalidValue);
  if (found && value == 0 && bytes > 64 * kPage && madvise(first_page, last_page - first_page, MADV_REMOVE) == 0) {
    std::memset(begin, 0, first_page - begin);
    std::memset(last_page, 0, end - last_page);
  } else {
    std::memset(begin, value, bytes);
  }
  return hipSuccess;
}

hipError_t hipMemsetAsync(void* pointer, int value, size_t bytes, hipStream_t stream) {
  return wait_for_stream(stream), hipMemset(pointer, value, bytes);
}

hipError_t hipMemsetD8(hipDeviceptr_t pointer, unsigned char value, size_t bytes) {
  return hipMemset(pointer, value, bytes);
}

hipError_t hipMemsetD32(hipDeviceptr_t pointer, int value, size_t count) {
  if (value == 0) return hipMemset(pointer, 0, count * sizeof value);
  const auto fill = [=] { std::fill_n((int*)pointer, count, value); };
  return is_capturing() ? record(fill) : (fill(), hipSuccess);
}

hipError_t hipMemsetD32Async(hipDeviceptr_t pointer, int value, size_t count, hipStream_t stream) {
  return wait_for_stream(stream), hipMemsetD32(pointer, value, count);
}

hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind) {
  if (is_capturing()) return record([=] { std::memmove(to, from, bytes); });
  return std::memmove(to, from, bytes), hipSuccess;
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  return wait_for_stream(stream), hipMemcpy(to, from, bytes, kind);
}

hipError_t hipMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes, hipStream_t stream) {
  return hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, stream);
}

hipError_t hipMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset, hipMemcpyKind kind) {
  return hipMemcpy((char*)symbol + offset, from, bytes, kind);
}

hipError_t hipMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset, hipMemcpyKind kind) {
  return hipMemcpy(to, (const char*)symbol + offset, bytes, kind);
}

hipError_t hipMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes, size_t offset, hipMemcpyKind kind,
                                  hipStream_t stream) {
  return hipMemcpyAsync((char*)symbol + offset, from, bytes, kind, stream);
}
}

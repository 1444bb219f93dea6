// libamdhip64, or libcudart and libcuda. What is not here, a look-up finds in the emulator, which this is linked to.
#include <cstddef>
#include <cstdio>

struct Handle {
  char content[64];
};

// In capitals, as CUDA gives it.
static int bus_id(char* text, int length, int device) {
  return std::snprintf(text, length, "0000:%02X:00.0", 0xA0 + device) >= length;
}

extern "C" {

#ifdef FOR_ROCM

int hipDeviceGetPCIBusId(char* text, int length, int device) { return bus_id(text, length, device); }

#else

int hipMalloc(void**, size_t);
int hipFree(void*);
int hipMemset(void*, int, size_t);
int hipMemcpy(void*, const void*, size_t, int);
int hipMemGetAddressRange(void**, size_t*, void*);
int hipIpcGetMemHandle(Handle*, void*);
int hipIpcOpenMemHandle(void**, Handle, unsigned);
int hipIpcCloseMemHandle(void*);
int hipDeviceSynchronize();
int hipGetLastError();
const char* hipGetErrorString(int);

int cudaDeviceGetPCIBusId(char* text, int length, int device) { return bus_id(text, length, device); }
int cudaMalloc(void** pointer, size_t bytes) { return hipMalloc(pointer, bytes); }
int cudaFree(void* pointer) { return hipFree(pointer); }
int cudaMemset(void* pointer, int value, size_t bytes) { return hipMemset(pointer, value, bytes); }
int cudaMemcpy(void* to, const void* from, size_t bytes, int kind) { return hipMemcpy(to, from, bytes, kind); }
int cudaIpcGetMemHandle(Handle* handle, void* pointer) { return hipIpcGetMemHandle(handle, pointer); }
int cudaIpcOpenMemHandle(void** to, Handle handle, unsigned flags) { return hipIpcOpenMemHandle(to, handle, flags); }
int cudaIpcCloseMemHandle(void* pointer) { return hipIpcCloseMemHandle(pointer); }
int cudaDeviceSynchronize() { return hipDeviceSynchronize(); }
int cudaGetLastError() { return hipGetLastError(); }
const char* cudaGetErrorString(int error) { return hipGetErrorString(error); }
int cuMemGetAddressRange_v2(void** start, size_t* bytes, void* in) { return hipMemGetAddressRange(start, bytes, in); }

#endif
}

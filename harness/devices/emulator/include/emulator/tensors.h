// An extension's own tensors get the device's memory, so that peers can map them and zeros cost nothing.
#pragma once

#include <hip/hip_runtime_api.h>
#include <torch/types.h>

extern "C" void emulator_release(void* pointer);

namespace emulator::tensors {

using Format = std::optional<at::MemoryFormat>;

inline at::Tensor empty(at::IntArrayRef sizes, at::TensorOptions options = {}, Format format = {}) {
  const size_t bytes = c10::multiply_integers(sizes) * options.dtype().itemsize();
  if (bytes == 0 || format) return at::empty(sizes, options.pinned_memory(false), format);
  void* pointer;
  TORCH_CHECK(hipMalloc(&pointer, bytes) == hipSuccess, "out of device memory");
  return at::from_blob(pointer, sizes, emulator_release, options.pinned_memory(false));
}

// `tensor.zero_();` is rewritten as `tensor ->* Zero();`.
struct Zero {};

inline const at::Tensor& operator->*(const at::Tensor& tensor, Zero) {
  if (!tensor.is_contiguous() || tensor.numel() == 0) return tensor.zero_(), tensor;
  TORCH_CHECK(hipMemset(tensor.data_ptr(), 0, tensor.nbytes()) == hipSuccess, "cannot zero the tensor");
  return tensor;
}

inline at::Tensor zeros(at::IntArrayRef sizes, at::TensorOptions options = {}) {
  return empty(sizes, options)->*Zero();
}

inline at::Tensor empty_like(const at::Tensor& model, at::TensorOptions options = {}, Format format = {}) {
  if (!model.is_contiguous()) return at::empty_like(model, options, format);
  return empty(model.sizes(), model.options().merge_in(options), format);
}

inline at::Tensor zeros_like(const at::Tensor& model, at::TensorOptions options = {}, Format format = {}) {
  return tensors::empty_like(model, options, format)->*Zero();
}

}  // namespace emulator::tensors

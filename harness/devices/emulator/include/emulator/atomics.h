// HIP's atomics and fences. All are sequentially consistent here, whatever order and scope they ask for.
#pragma once

#include <emulator/runtime.h>

#include <cstring>
#include <type_traits>

namespace emulator {

template <class T>
using Plain = std::remove_cv_t<T>;

template <class T>
uint64_t bits_of(T value) {
  static_assert(sizeof value <= sizeof(uint64_t), "too wide for a lane");
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T>
T from_bits(uint64_t bits) {
  T value;
  std::memcpy((void*)&value, &bits, sizeof value);
  return value;
}

template <size_t kBytes>
using Word =
    std::conditional_t<kBytes == 8, uint64_t,
                       std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>;

template <class T>
Plain<T> atomic_load(T* address) {
  const uint64_t bits = __atomic_load_n((Word<sizeof(T)>*)address, __ATOMIC_SEQ_CST);
  observed(address, bits);
  return from_bits<Plain<T>>(bits);
}

// Returns the old value. An update that changes nothing is how some kernels poll.
template <class T, class Change>
Plain<T> atomic_update(T* address, Change change) {
  yield();
  auto* word = (Word<sizeof(T)>*)address;
  Word<sizeof(T)> before = __atomic_load_n(word, __ATOMIC_RELAXED), after;
  do {
    after = bits_of(Plain<T>(change(from_bits<Plain<T>>(before))));
  } while (!__atomic_compare_exchange_n(word, &before, after, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
  if (after == before) observed(address, before);
  return from_bits<Plain<T>>(before);
}

inline void fence() {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  yield();
}

}  // namespace emulator

#define EMULATOR_ATOMIC(name, new_value)                                          \
  template <class T>                                                              \
  emulator::Plain<T> name(T* address, emulator::Plain<T> value) {                 \
    return emulator::atomic_update(address, [=](auto old) { return new_value; }); \
  }                                                                               \
  template <class T>                                                              \
  emulator::Plain<T> name##_system(T* address, emulator::Plain<T> value) {        \
    return name(address, value);                                                  \
  }
EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicSub, old - value)
EMULATOR_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicMin, old < value ? old : value)
EMULATOR_ATOMIC(atomicMax, old > value ? old : value)
EMULATOR_ATOMIC(atomicAnd, (old & value))
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicXor, old ^ value)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
#undef EMULATOR_ATOMIC

template <class T>
emulator::Plain<T> atomicCAS(T* address, emulator::Plain<T> expected, emulator::Plain<T> desired) {
  return emulator::atomic_update(address, [=](auto old) { return old == expected ? desired : old; });
}

template <class T>
bool emulator_compare_exchange(T* address, emulator::Plain<T>* expected, emulator::Plain<T> desired) {
  const auto wanted = *expected;
  return (*expected = atomicCAS(address, wanted, desired)) == wanted;
}

#define atomicCAS_system atomicCAS
#define unsafeAtomicAdd atomicAdd
#define safeAtomicAdd atomicAdd
#define atomicAddNoRet atomicAdd

#define __HIP_MEMORY_SCOPE_SINGLETHREAD 1
#define __HIP_MEMORY_SCOPE_WAVEFRONT 2
#define __HIP_MEMORY_SCOPE_WORKGROUP 3
#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5
#define __hip_atomic_load(address, ...) emulator::atomic_load(address)
#define __hip_atomic_store(address, value, ...) void(atomicExch(address, value))
#define __hip_atomic_exchange(address, value, ...) atomicExch(address, value)
#define __hip_atomic_fetch_add(address, value, ...) atomicAdd(address, value)
#define __hip_atomic_fetch_sub(address, value, ...) atomicSub(address, value)
#define __hip_atomic_fetch_and(address, value, ...) atomicAnd(address, value)
#define __hip_atomic_fetch_or(address, value, ...) atomicOr(address, value)
#define __hip_atomic_fetch_xor(address, value, ...) atomicXor(address, value)
#define __hip_atomic_fetch_min(address, value, ...) atomicMin(address, value)
#define __hip_atomic_fetch_max(address, value, ...) atomicMax(address, value)
#define __hip_atomic_compare_exchange_strong(address, expected, desired, ...) \
  emulator_compare_exchange(address, expected, desired)
#define __hip_atomic_compare_exchange_weak __hip_atomic_compare_exchange_strong

inline void __threadfence() { emulator::fence(); }
inline void __threadfence_block() { emulator::fence(); }
inline void __threadfence_system() { emulator::fence(); }

// The device's scalar functions that the host lacks.
#pragma once

#include <emulator/atomics.h>
#include <math.h>

template <class A, class B, class = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>>>
constexpr std::common_type_t<A, B> min(A a, B b) {
  return b < a ? b : a;
}
template <class A, class B, class = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>>>
constexpr std::common_type_t<A, B> max(A a, B b) {
  return a < b ? b : a;
}

inline unsigned __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline unsigned __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline unsigned __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(unsigned long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __brev(unsigned bits) { return __builtin_bitreverse32(bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline int __float_as_int(float value) { return emulator::bits_of(value); }
inline unsigned __float_as_uint(float value) { return emulator::bits_of(value); }
inline float __int_as_float(int bits) { return emulator::from_bits<float>(bits); }
inline float __uint_as_float(unsigned bits) { return emulator::from_bits<float>(bits); }
inline float __int2float_rn(int value) { return value; }
inline int __float2int_rn(float value) { return nearbyintf(value); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float value) { return 1 / value; }
#define rsqrtf(value) (1 / sqrtf(value))
#define __expf expf
#define __logf logf

template <class T>
T __ldg(const T* address) {
  return *address;
}

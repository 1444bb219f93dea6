// A 16-bit float and its pair, with HIP's operators and intrinsics, computed in fp32.
#pragma once

#include <hip/hip_runtime.h>

#include <type_traits>

#define STAND_IN __host__ __device__ inline

namespace stand_ins {

// `Format` converts between fp32 and its 16 bits.
template <class Format>
struct Float16 {
  unsigned short data;

  Float16() = default;
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T> || std::is_same_v<T, _Float16>>>
  STAND_IN Float16(T value) : data(Format::narrow(float(value))) {}
  STAND_IN operator float() const { return Format::widen(data); }
  STAND_IN Float16 operator-() const { return -float(*this); }
};

template <class Format>
struct alignas(4) Pair {
  Float16<Format> x, y;

  Pair() = default;
  STAND_IN Pair(Float16<Format> x, Float16<Format> y) : x(x), y(y) {}
};

#define STAND_IN_OPERATOR(op)                                   \
  template <class F>                                            \
  STAND_IN Float16<F> operator op(Float16<F> a, Float16<F> b) { \
    return float(a) op float(b);                                \
  }                                                             \
  template <class F>                                            \
  STAND_IN Pair<F> operator op(Pair<F> a, Pair<F> b) {          \
    return {a.x op b.x, a.y op b.y};                            \
  }                                                             \
  template <class F, class T>                                   \
  STAND_IN Float16<F>& operator op## = (Float16<F> & a, T b) {  \
    return a = a op Float16<F>(b);                              \
  }                                                             \
  template <class F>                                            \
  STAND_IN Pair<F>& operator op## = (Pair<F> & a, Pair<F> b) {  \
    return a = a op b;                                          \
  }
STAND_IN_OPERATOR(+)
STAND_IN_OPERATOR(-)
STAND_IN_OPERATOR(*)
STAND_IN_OPERATOR(/)
#undef STAND_IN_OPERATOR

}  // namespace stand_ins

// The intrinsics of one format.
#define STAND_IN_INTRINSICS(name, One, Two)                                                            \
  STAND_IN One __hadd(One a, One b) { return a + b; }                                                  \
  STAND_IN Two __hadd2(Two a, Two b) { return a + b; }                                                 \
  STAND_IN One __hsub(One a, One b) { return a - b; }                                                  \
  STAND_IN Two __hsub2(Two a, Two b) { return a - b; }                                                 \
  STAND_IN One __hmul(One a, One b) { return a * b; }                                                  \
  STAND_IN Two __hmul2(Two a, Two b) { return a * b; }                                                 \
  STAND_IN One __hdiv(One a, One b) { return a / b; }                                                  \
  STAND_IN Two __hdiv2(Two a, Two b) { return a / b; }                                                 \
  STAND_IN One __hfma(One a, One b, One c) { return __builtin_fmaf(a, b, c); }                         \
  STAND_IN Two __hfma2(Two a, Two b, Two c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
  STAND_IN One __hneg(One a) { return -a; }                                                            \
  STAND_IN One __habs(One a) { return __builtin_fabsf(a); }                                            \
  STAND_IN One __hmax(One a, One b) { return __builtin_fmaxf(a, b); }                                  \
  STAND_IN One __hmin(One a, One b) { return __builtin_fminf(a, b); }                                  \
  STAND_IN float __low2float(Two pair) { return pair.x; }                                              \
  STAND_IN float __high2float(Two pair) { return pair.y; }                                             \
  STAND_IN One __ldg(const One* address) { return *address; }                                          \
  STAND_IN One __float2##name(float value) { return value; }                                           \
  STAND_IN One __float2##name##_rn(float value) { return value; }                                      \
  STAND_IN One __int2##name##_rn(int value) { return value; }                                          \
  STAND_IN float __##name##2float(One value) { return value; }                                         \
  STAND_IN Two __float2##name##2_rn(float value) { return {value, value}; }                            \
  STAND_IN Two __floats2##name##2_rn(float x, float y) { return {x, y}; }                              \
  STAND_IN Two __float22##name##2_rn(float2 pair) { return {float(pair.x), float(pair.y)}; }           \
  STAND_IN float2 __##name##22float2(Two pair) { return make_float2(pair.x, pair.y); }                 \
  STAND_IN Two __##name##2##name##2(One value) { return {value, value}; }                              \
  STAND_IN Two __halves2##name##2(One x, One y) { return {x, y}; }                                     \
  STAND_IN Two make_##name##2(One x, One y) { return {x, y}; }                                         \
  STAND_IN One __low2##name(Two pair) { return pair.x; }                                               \
  STAND_IN One __high2##name(Two pair) { return pair.y; }                                              \
  STAND_IN unsigned short __##name##_as_ushort(One value) { return value.data; }                       \
  STAND_IN short __##name##_as_short(One value) { return value.data; }                                 \
  STAND_IN One __ushort_as_##name(unsigned short bits) { return __builtin_bit_cast(One, bits); }       \
  STAND_IN One __short_as_##name(short bits) { return __builtin_bit_cast(One, bits); }

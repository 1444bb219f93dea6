// Stands in for ROCm's header, which the triton wheel lacks.
#pragma once

#include <stand_ins/float16.h>

namespace stand_ins {

struct Half {
  static STAND_IN unsigned short narrow(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }
  static STAND_IN float widen(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
};

}  // namespace stand_ins

using __half = stand_ins::Float16<stand_ins::Half>;
using __half2 = stand_ins::Pair<stand_ins::Half>;
using half = __half;
using half2 = __half2;
STAND_IN_INTRINSICS(half, __half, __half2)

// Stands in for ROCm's header, which the triton wheel lacks.
#pragma once

#include <stand_ins/float16.h>

namespace stand_ins {

struct BFloat {
  static STAND_IN unsigned short narrow(float value) {
    const unsigned bits = __builtin_bit_cast(unsigned, value);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  static STAND_IN float widen(unsigned short bits) { return __builtin_bit_cast(float, unsigned(bits) << 16); }
};

}  // namespace stand_ins

using __hip_bfloat16 = stand_ins::Float16<stand_ins::BFloat>;
using __hip_bfloat162 = stand_ins::Pair<stand_ins::BFloat>;
STAND_IN_INTRINSICS(bfloat16, __hip_bfloat16, __hip_bfloat162)

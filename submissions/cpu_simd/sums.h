// Sums and norms in fp32, for each instruction set of rows.h.
#pragma once

#include "rows.h"

enum Format { kFp16, kBf16, kFp32, kFp8, kFp8Fnuz, kFormats };
// Buffers of ours hold a multiple of this many elements, so only inputs need a tail.
constexpr size_t kPadding = 64;

constexpr size_t size_of(int format) { return format == kFp32 ? 4 : format >= kFp8 ? 1 : 2; }
constexpr int64_t round_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

struct Magnitudes {
  float squares, largest;
};

struct SumOps {
  const RowOps* rows;
  // totals = Σ sources, in their order
  void (*add[kFp32 + 1])(float* totals, const char* const* sources, int count, size_t width);
  // target = values × factor, up to the end of the padding
  void (*narrow[kFormats])(char* target, const float* values, float factor, size_t width);
  // values ×= weights. Returns the sum of their squares before, and their largest magnitude after.
  Magnitudes (*weigh)(float* values, const float* weights, size_t width);
};

namespace portable {
#include "sum_loops.h"
}

#ifdef __x86_64__
BEGIN_TARGET("avx2,f16c,fma")
namespace avx2 {
#include "sum_loops.h"
}
END_TARGET

BEGIN_TARGET("avx512f,f16c")
namespace avx512 {
#include "sum_loops.h"
}
END_TARGET
#endif

// The named instruction set, or the best one for "". Null if this processor lacks it.
inline const SumOps* find_sum_ops(const char* name) {
  const RowOps* rows = find_row_ops(name);
#ifdef __x86_64__
  if (rows == &avx512::kOps) return &avx512::kSumOps;
  if (rows == &avx2::kOps) return &avx2::kSumOps;
#endif
  return rows ? &portable::kSumOps : nullptr;
}

// sp-rmsnorm over shared memory. While a token's sum is in its rank's cache, that rank norms it, quantises it, and
// writes it into all ranks' results.
#include <cmath>

#include "stages.h"

// Rows of ours have `padded` elements. A result is the rows, then their scales.
struct Norm {
  int64_t hidden, padded, format, out_format, scales_at;
  const float* weight;
  float* totals;
  char* row;
  char* residual;
  double eps, largest_fp8;
};

// Returns −1, or the rank that was waited for in vain.
extern "C" int reduce_norm(Stages* stages, const Norm* given, const char* partial, const char* residual, int64_t tokens,
                           double wait_seconds) {
  const Norm& norm = *given;
  const SumOps& ops = *stages->ops;
  const int64_t world_size = stages->world_size, shard = round_up(tokens, world_size) / world_size;
  const int64_t row_bytes = norm.hidden * size_of(norm.format), out_bytes = norm.padded * size_of(norm.out_format);

  const auto norm_tokens = [&](const char** terms, int64_t start, int64_t bytes) {
    for (int64_t token = start / row_bytes; token < (start + bytes) / row_bytes; ++token) {
      const int64_t own = token - stages->rank * shard;
      terms[world_size] = residual + own * row_bytes;
      ops.add[norm.format](norm.totals, terms, world_size + 1, norm.hidden);
      ops.narrow[norm.format](norm.residual + own * norm.padded * size_of(norm.format), norm.totals, 1, norm.hidden);
      const Magnitudes found = ops.weigh(norm.totals, norm.weight, norm.hidden);
      float factor = 1 / std::sqrt(found.squares / norm.hidden + norm.eps);
      if (norm.out_format != norm.format) {
        const float step = std::max(found.largest, 1e-30f) / norm.largest_fp8;
        for (int peer = 0; peer < world_size; ++peer) {
          ((float*)(stages->results[peer] + norm.scales_at))[token] = step * factor;
        }
        factor = 1 / step;
      }
      ops.narrow[norm.out_format](norm.row, norm.totals, factor, norm.hidden);
      stages->publish(token * out_bytes, norm.row, out_bytes);
      for (int peer = 0; peer < world_size; ++peer) terms[peer] += row_bytes;
    }
  };
  return stages->for_own_shard(partial, tokens * row_bytes, shard * row_bytes, wait_seconds, norm_tokens);
}

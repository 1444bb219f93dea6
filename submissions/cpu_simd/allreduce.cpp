// allreduce over shared memory. Terms are added in rank order, so all ranks get the same bits.
//   one-shot  every rank adds up everything: one barrier, but W times the arithmetic
//   two-shot  every rank adds up its shard, and writes it into all ranks' results
#include "stages.h"

namespace {

// As floats, it stays in the first-level cache.
constexpr int64_t kRun = 2048;

// Adds `bytes` of each term, and hands the sum to deliver(its offset, the sum, its padded bytes) a run at a time.
template <class Deliver>
void add_up(const Stages& stages, int format, const char** terms, int64_t bytes, const Deliver& deliver) {
  alignas(64) float totals[kRun];
  alignas(64) char rounded[kRun * sizeof(float)];
  const int64_t size = size_of(format);
  for (int64_t at = 0; at < bytes; at += kRun * size) {
    const int64_t width = std::min(kRun, (bytes - at) / size);
    stages.ops->add[format](totals, terms, stages.world_size, width);
    std::fill(totals + width, totals + round_up(width, kPadding), 0);
    stages.ops->narrow[format](rounded, totals, 1, width);
    deliver(at, rounded, round_up(width * size, 64));
    for (int peer = 0; peer < stages.world_size; ++peer) terms[peer] += width * size;
  }
}

}  // namespace

// Both return −1, or the rank that was waited for in vain.
extern "C" {

int one_shot(Stages* stages, int format, const char* x, int64_t bytes, double wait_seconds) {
  const char* terms[kMaxRanks];
  for (int peer = 0; peer < stages->world_size; ++peer) terms[peer] = stages->stage(peer);
  std::memcpy(stages->stage(stages->rank), x, bytes);
  ++stages->turn;
  if (const int late = stages->meet(arena::deadline_after(wait_seconds)); late != kAllArrived) return late;
  add_up(*stages, format, terms, bytes, [&](int64_t at, const char* sum, size_t length) {
    std::memcpy(stages->results[stages->rank] + at, sum, length);
  });
  return kAllArrived;
}

int two_shot(Stages* stages, int format, const char* x, int64_t bytes, double wait_seconds) {
  const int64_t shard_bytes = round_up(bytes, 64 * stages->world_size) / stages->world_size;
  return stages->for_own_shard(
      x, bytes, shard_bytes, wait_seconds, [&](const char** terms, int64_t start, int64_t size) {
        add_up(*stages, format, terms, size,
               [&](int64_t at, const char* sum, size_t length) { stages->publish(start + at, sum, length); });
      });
}
}

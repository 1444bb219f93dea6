// dispatch-combine over shared memory, with one pass over the rows in each direction:
//   dispatch  ranks publish how many rows they have for each expert, from which each works out where its own belong,
//             and writes them straight into the experts' packed buffers
//   combine   the home rank reads the experts' outputs where they lie, and adds them up
#include <moe_arena/cpu.h>

#include "lanes.h"
#include "rows.h"

namespace {

constexpr int kMaxRanks = arena::Barrier::kMaxRanks;
constexpr int kAllArrived = arena::Barrier::kAllArrived;
constexpr int kMaxTopK = 64;

// A rank's part of the symmetric heaps.
struct Block {
  arena::Barrier* barrier;
  int32_t* offered;  // for each expert of any rank: how many rows this rank has for it
  int32_t* starts;
  int32_t* counts;
  int32_t* origin;
  float* scales;
  char* rows;
  Half* outputs;
};

struct Context {
  int64_t rank, world_size, local_experts, top_k, hidden, row_bytes, scales_per_row, is_bf16, lane_count;
  const RowOps* ops;
  Lanes* lanes;
  Half* out;
  int32_t* next_place;  // for each expert
  int32_t* places;      // for each of our slots: its row on its expert's rank
  Block blocks[kMaxRanks];

  // From the last dispatch.
  const int32_t* indices;
  const float* weights;
  int64_t tokens;

  const Block& owner(int32_t expert) const { return blocks[expert / int32_t(local_experts)]; }
  int meet(arena::Clock::time_point deadline) const { return blocks[0].barrier->arrive_and_wait(rank, world_size, deadline); }

  void offer() const {
    int32_t* offered = blocks[rank].offered;
    std::fill_n(offered, world_size * local_experts, 0);
    for (int64_t slot = 0; slot < tokens * top_k; ++slot) {
      if (indices[slot] >= 0) ++offered[indices[slot]];
    }
  }

  // An expert's rows are in the order of their home ranks.
  void find_places() const {
    for (int64_t host = 0; host < world_size; ++host) {
      int32_t place = 0;
      for (int64_t local = 0; local < local_experts; ++local) {
        const int64_t expert = host * local_experts + local;
        const int32_t start = place;
        for (int64_t home = 0; home < world_size; ++home) {
          if (home == rank) next_place[expert] = place;
          place += blocks[home].offered[expert];
        }
        if (host == rank) blocks[rank].starts[local] = start, blocks[rank].counts[local] = place - start;
      }
    }
    for (int64_t slot = 0; slot < tokens * top_k; ++slot) {
      if (indices[slot] >= 0) places[slot] = next_place[indices[slot]]++;
    }
  }

  void send(int64_t token, const char* x, const float* scales) const {
    for (int64_t k = 0, slot = token * top_k; k < top_k; ++k, ++slot) {
      if (indices[slot] < 0) continue;
      const Block& block = owner(indices[slot]);
      const int64_t place = places[slot];
      ops->stream_copy(block.rows + place * row_bytes, x + token * row_bytes, row_bytes);
      std::copy_n(scales + token * scales_per_row, scales_per_row, block.scales + place * scales_per_row);
      int32_t* origin = block.origin + 3 * place;
      origin[0] = rank, origin[1] = token, origin[2] = k;
    }
  }

  void gather(int64_t token) const {
    const Half* outputs[kMaxTopK];
    float factors[kMaxTopK];
    int count = 0;
    for (int64_t slot = token * top_k; slot < (token + 1) * top_k; ++slot) {
      if (indices[slot] < 0) continue;
      outputs[count] = owner(indices[slot]).outputs + places[slot] * hidden;
      factors[count++] = weights[slot];
    }
    ops->weighted_sum[is_bf16](out + token * hidden, outputs, factors, count, hidden);
  }

  template <class Work>
  void for_each_token(const Work& work) const {
    lanes->run(lane_count, [&](int lane) {
      for (int64_t token = tokens * lane / lane_count; token < tokens * (lane + 1) / lane_count; ++token) work(token);
      finish_streaming();
      return 0;
    });
  }
};

}  // namespace

// Both return −1, or the rank that was waited for in vain.
extern "C" {

int dispatch(Context* context, const char* x, const float* scales, const int32_t* indices, const float* weights,
             int64_t tokens, double wait_seconds) {
  const auto deadline = arena::deadline_after(wait_seconds);
  context->indices = indices, context->weights = weights, context->tokens = tokens;
  context->offer();
  // Past this barrier, every rank has also finished reading the outputs that we are about to overwrite.
  if (const int late = context->meet(deadline); late != kAllArrived) return late;
  context->find_places();
  context->for_each_token([&](int64_t token) { context->send(token, x, scales); });
  return context->meet(deadline);
}

int combine(const Context* context, double wait_seconds) {
  // A rank calls this only when its experts are done.
  if (const int late = context->meet(arena::deadline_after(wait_seconds)); late != kAllArrived) return late;
  context->for_each_token([&](int64_t token) { context->gather(token); });
  return kAllArrived;
}
}

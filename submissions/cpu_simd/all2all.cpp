// all2all over shared memory. Tokens pass in batches that fit the cache, through three stages:
//   stage   the home rank puts a batch's rows and routes in its block
//   serve   each expert rank reads the rows routed to it, applies its experts, and adds the results to the
//           tokens' replies in the home rank's block
//   gather  the home rank adds its own experts' results
// One reply for a token, not one for each rank, makes a batch a third of the size, so ranks take turns far less often.
// The price is that the sum is rounded to fp16 at each rank, in an order that can vary.
// One step stages batch b, serves b − 1 and gathers b − 2, so one barrier per batch is enough.
// Each lane (see lanes.h) does this by itself, for its share of the tokens.
#include <moe_arena/cpu.h>

#include <algorithm>
#include <utility>

#include "lanes.h"
#include "rows.h"

namespace {

constexpr int kMaxRanks = arena::Barrier::kMaxRanks;

struct Shape {
  int64_t rank, world_size, local_experts, top_k, hidden, max_tokens, lanes, batches;
};

constexpr size_t round_up(size_t bytes) { return (bytes + 63) / 64 * 64; }

struct Route {
  uint32_t ranks;  // bit r: the token has an expert on rank r, which is not its home
  uint32_t has_reply;
  float weights[kMaxRanks];  // the summed weights of its experts on each rank
};

struct Header {
  int64_t tokens;
  std::atomic<int> server;  // a lock on the replies: 1 + the rank that holds it
};

struct Batch {
  Header* header;
  Route* routes;
  char* rows;
  char* replies;
};

// A lane's part of a rank's block: the barrier (rank 0's is used), three sets of routes, then two of rows and replies.
class Layout {
 public:
  explicit Layout(const Shape& shape)
      : capacity_((shape.max_tokens - 1) / (shape.lanes * shape.batches) + 1),
        row_bytes_(round_up(shape.hidden * sizeof(Half))),
        route_bytes_(64 + round_up(capacity_ * sizeof(Route))),
        payload_bytes_(2 * capacity_ * row_bytes_) {}

  size_t bytes() const { return kStart + 3 * route_bytes_ + 2 * payload_bytes_; }
  Half* row(char* rows, size_t index) const { return (Half*)(rows + index * row_bytes_); }

  Batch batch(char* block, int64_t number) const {
    char* routes = block + kStart + number % 3 * route_bytes_;
    char* payload = block + kStart + 3 * route_bytes_ + number % 2 * payload_bytes_;
    return {(Header*)routes, (Route*)(routes + 64), payload, payload + capacity_ * row_bytes_};
  }

 private:
  static constexpr size_t kStart = round_up(sizeof(arena::Barrier));
  size_t capacity_, row_bytes_, route_bytes_, payload_bytes_;
};

struct Context {
  Shape shape;
  const RowOps* ops;
  Lanes* lanes;
  Half* out;
  char* blocks[kMaxRanks];
};

struct Call {
  const Context& context;
  const Half* x;
  const int32_t* indices;
  const float* weights;
  int64_t tokens;
  int lane;
  const Shape& shape = context.shape;
  const Layout layout{shape};

  char* block(int64_t rank) const { return context.blocks[rank] + lane * layout.bytes(); }
  int64_t first_token(int64_t batch) const {
    return tokens * (lane * shape.batches + batch) / (shape.lanes * shape.batches);
  }

  const char* input(int64_t batch) const {
    return (const char*)(x + first_token(std::min(batch, shape.batches)) * shape.hidden);
  }

  int run(arena::Clock::time_point deadline) const {
    auto& barrier = *(arena::Barrier*)block(0);
    for (int64_t step = 0; step <= shape.batches; ++step) {
      if (step >= 2) gather(step - 2);
      int late = step >= 1 ? serve(step - 1, deadline) : arena::Barrier::kAllArrived;
      if (late != arena::Barrier::kAllArrived) return late;
      if (step < shape.batches) stage(step);
      late = barrier.arrive_and_wait(shape.rank, shape.world_size, deadline);
      if (late != arena::Barrier::kAllArrived) return late;
    }
    // After the last barrier no peer touches this block until we stage again, so the next call may follow at once.
    gather(shape.batches - 1);
    finish_streaming();
    return arena::Barrier::kAllArrived;
  }

  void stage(int64_t number) const {
    const Batch batch = layout.batch(block(shape.rank), number);
    const int64_t first = first_token(number);
    batch.header->tokens = first_token(number + 1) - first;
    for (int64_t t = 0; t < batch.header->tokens; ++t) {
      Route route{};
      for (int64_t slot = (first + t) * shape.top_k; slot < (first + t + 1) * shape.top_k; ++slot) {
        const int owner = indices[slot] / int32_t(shape.local_experts);
        route.ranks |= 1u << owner;
        route.weights[owner] += weights[slot];
      }
      route.ranks &= ~(1u << shape.rank);
      batch.routes[t] = route;
      std::memcpy(layout.row(batch.rows, t), x + (first + t) * shape.hidden, shape.hidden * sizeof(Half));
    }
  }

  // Returns kAllArrived, or a rank that did not let go of a batch in time.
  int serve(int64_t number, arena::Clock::time_point deadline) const {
    const float expert = 1 + shape.rank;
    Lookahead ahead{input(number + 1), input(number + 2)};
    // Each rank starts at another home, so that they seldom meet.
    for (int64_t turn = 1; turn < shape.world_size; ++turn) {
      const Batch batch = layout.batch(block((shape.rank + turn) % shape.world_size), number);
      for (int held = 0; !batch.header->server.compare_exchange_strong(held, 1 + shape.rank); held = 0) {
        if (arena::Clock::now() > deadline) return held - 1;
        sched_yield();
      }
      for (int64_t t = 0; t < batch.header->tokens; ++t) {
        Route& route = batch.routes[t];
        if (!(route.ranks >> shape.rank & 1)) continue;
        const auto scale = context.ops->scale[std::exchange(route.has_reply, 1)];
        scale(layout.row(batch.replies, t), layout.row(batch.rows, t), expert * route.weights[shape.rank], shape.hidden,
              ahead);
      }
      batch.header->server.store(0, std::memory_order_release);
    }
    return arena::Barrier::kAllArrived;
  }

  void gather(int64_t number) const {
    const Batch batch = layout.batch(block(shape.rank), number);
    for (int64_t t = 0; t < batch.header->tokens; ++t) {
      const Route& route = batch.routes[t];
      // The experts that live here need no journey.
      const Half* terms[] = {layout.row(batch.rows, t), layout.row(batch.replies, t)};
      const float factors[] = {(1 + shape.rank) * route.weights[shape.rank], 1};
      const int skipped = factors[0] == 0;
      Half* target = context.out + (first_token(number) + t) * shape.hidden;
      context.ops->weighted_sum[0](target, terms + skipped, factors + skipped, 1 + route.has_reply - skipped,
                                   shape.hidden);
    }
  }
};

}  // namespace

extern "C" {

size_t all2all_block_bytes(const Context* context) { return Layout(context->shape).bytes() * context->shape.lanes; }

// Returns −1, or the rank that was waited for in vain.
int all2all(const Context* context, const Half* x, const int32_t* indices, const float* weights, int64_t tokens,
            double wait_seconds) {
  const auto deadline = arena::deadline_after(wait_seconds);
  return context->lanes->run(context->shape.lanes,
                             [&](int lane) { return Call{*context, x, indices, weights, tokens, lane}.run(deadline); });
}
}

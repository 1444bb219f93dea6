// dispatch-combine: the same journey in two launches, with the harness's experts in between.
#pragma once

#include "exchange.h"

constexpr int kNotHere = -1;

// Each expert has room for every token of every rank, so a place is claimed without knowing the counts.
struct Experts {
  void* rows;
  float* scales;
  int32_t* counts;
  int32_t* origin;
  const void* outputs;
  int32_t* places;  // for each slot of each route: its row above, or kNotHere
};

template <bool kWhole>
__global__ void __launch_bounds__(kThreads)
    dispatch_kernel(const Exchange exchange, const Tokens tokens, const Experts experts) {
  const auto& [peers, shape, layout] = exchange;
  const uint32_t epoch = arena::next_epoch(peers, exchange.signal(kEpoch));
  exchange.send<kWhole>(tokens, epoch);

  __shared__ int32_t places[kRanks][kTeam];
  const int home = exchange.peer(), lane = exchange.lane();
  arena::wait_all(peers, exchange.signal(kRowsSent), epoch);
  for (int token = blockIdx.x; token < shape.max_tokens; token += gridDim.x) {
    int place = kNotHere;
    if (exchange.has_peer() && lane < shape.top_k) {
      if (const int expert = exchange.route(home, token)[lane].expert; exchange.lives_on(expert, peers.rank)) {
        const int local = expert - peers.rank * shape.local_experts;
        place = local * shape.world_size * shape.max_tokens + atomicAdd(experts.counts + local, 1);
        int32_t* origin = experts.origin + int64_t(3) * place;
        origin[0] = home, origin[1] = token, origin[2] = lane;
      }
      experts.places[exchange.entry(home, token) * shape.top_k + lane] = place;
    }
    places[home][lane] = place;
    __syncthreads();
    for (int slot = 0; slot < shape.top_k; ++slot) {
      if ((place = places[home][slot]) == kNotHere) continue;
      const char* source = exchange.row(home, token);
      const Row<kWhole> target(experts.rows, place, shape.row_bytes);
      const auto load = [&](int at) { return *(const Vector*)(source + at); };
      exchange.move<kWhole>(shape.row_bytes, load, [&](int at, Vector vector) { target.store(at, vector); });
      for (int at = lane; at < shape.scales_per_row; at += kTeam) {
        experts.scales[int64_t(place) * shape.scales_per_row + at] = ((const float*)(source + layout.scales_at))[at];
      }
    }
    __syncthreads();
  }
}

template <class Format, bool kWhole>
__global__ void __launch_bounds__(kThreads)
    combine_kernel(const Exchange exchange, const Experts experts, void* out, int tokens) {
  const auto& [peers, shape, layout] = exchange;
  const uint32_t epoch = peers.signals[exchange.signal(kEpoch)];
  // The experts are done with the counts, and the next dispatch starts from zero.
  for (int at = blockIdx.x * kThreads + threadIdx.x; at < shape.local_experts; at += gridDim.x * kThreads) {
    experts.counts[at] = 0;
  }

  __shared__ int32_t places[kRanks][kTeam];
  __shared__ float weights[kRanks][kTeam];
  const int home = exchange.peer(), lane = exchange.lane(), bytes = shape.reply_bytes;
  for (int token = blockIdx.x; token < shape.max_tokens; token += gridDim.x) {
    int terms = 0;
    for (int slot = 0; exchange.has_peer() && slot < shape.top_k; ++slot) {
      const int place = experts.places[exchange.entry(home, token) * shape.top_k + slot];
      if (place == kNotHere) continue;
      if (lane == 0) places[home][terms] = place, weights[home][terms] = exchange.route(home, token)[slot].weight;
      ++terms;
    }
    __syncthreads();
    if (terms > 0) {
      char* reply = arena::on_rank(peers, exchange.reply(peers.rank, token), home);
      const auto output = [&](int term, int at) {
        return Row<kWhole>(experts.outputs, places[home][term], bytes).load(at);
      };
      const auto add_the_rest = [&](int at, Vector first) {
        Sum<Format> sum;
        sum.add(first, weights[home][0]);
        for (int term = 1; term < terms; ++term) sum.add(output(term, at), weights[home][term]);
        *(Vector*)(reply + at) = sum.rounded();
      };
      exchange.move<kWhole>(bytes, [&](int at) { return output(0, at); }, add_the_rest);
    }
    __syncthreads();
  }
  arena::signal_all(peers, exchange.signal(kRepliesSent), epoch);

  exchange.gather<Format, kWhole>(out, tokens, epoch);
}

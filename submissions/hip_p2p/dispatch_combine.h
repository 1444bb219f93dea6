// dispatch-combine: the same journey in two launches, with the harness's experts in between.
#pragma once

#include "exchange.h"

constexpr int kMaxTopK = 64;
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
__global__ void __launch_bounds__(kThreads) dispatch_kernel(arena::Peers peers, Shape shape, Tokens tokens, Experts experts) {
  const Exchange exchange(peers, shape);
  const uint32_t epoch = arena::next_epoch(peers, exchange.signal(kEpoch));
  exchange.send<kWhole>(tokens, epoch);

  __shared__ int32_t places[kRanks * kMaxTopK];
  const int top_k = shape.top_k, slots = peers.world_size * top_k;
  arena::wait_all(peers, exchange.signal(kRowsSent), epoch);
  for (int64_t token = blockIdx.x; token < shape.max_tokens; token += gridDim.x) {
    if (const int home = threadIdx.x / top_k, slot = threadIdx.x % top_k; threadIdx.x < slots) {
      const int expert = exchange.route(home, token)[slot].expert;
      int64_t place = kNotHere;
      if (exchange.owner(expert) == peers.rank) {
        const int local = expert % int(shape.local_experts);
        place = local * shape.world_size * shape.max_tokens + atomicAdd(experts.counts + local, 1);
        int32_t* origin = experts.origin + 3 * place;
        origin[0] = home, origin[1] = token, origin[2] = slot;
      }
      places[threadIdx.x] = experts.places[exchange.entry(home, token) * top_k + slot] = place;
    }
    __syncthreads();
    for (int at_slot = 0; at_slot < slots; ++at_slot) {
      const int64_t place = places[at_slot];
      if (place == kNotHere) continue;
      const char* source = exchange.row(at_slot / top_k, token);
      const Row<kWhole> target(experts.rows, place, shape.row_bytes);
      for (int64_t at = exchange.first_byte(); at < shape.row_bytes; at += exchange.kStep) {
        target.store(at, *(const Vector*)(source + at));
      }
      for (int64_t at = threadIdx.x; at < shape.scales_per_row; at += kThreads) {
        experts.scales[place * shape.scales_per_row + at] = ((const float*)(source + exchange.layout.scales_at))[at];
      }
    }
    __syncthreads();
  }
}

template <class Format, bool kWhole>
__global__ void __launch_bounds__(kThreads)
    combine_kernel(arena::Peers peers, Shape shape, Experts experts, void* out, int64_t tokens) {
  const Exchange exchange(peers, shape);
  const uint32_t epoch = peers.signals[exchange.signal(kEpoch)];
  // The experts are done with the counts, and the next dispatch starts from zero.
  for (int64_t at = blockIdx.x * kThreads + threadIdx.x; at < shape.local_experts; at += gridDim.x * kThreads) {
    experts.counts[at] = 0;
  }

  __shared__ int32_t places[kRanks][kMaxTopK], counts[kRanks];
  __shared__ float weights[kRanks][kMaxTopK];
  for (int64_t token = blockIdx.x; token < shape.max_tokens; token += gridDim.x) {
    if (const int home = threadIdx.x; home < peers.world_size) {
      int count = 0;
      for (int slot = 0; slot < shape.top_k; ++slot) {
        places[home][count] = experts.places[exchange.entry(home, token) * shape.top_k + slot];
        weights[home][count] = exchange.route(home, token)[slot].weight;
        count += places[home][count] != kNotHere;
      }
      counts[home] = count;
    }
    __syncthreads();
    for (int home = 0; home < peers.world_size; ++home) {
      if (counts[home] == 0) continue;
      char* reply = arena::on_rank(peers, exchange.reply(peers.rank, token), home);
      for (int64_t at = exchange.first_byte(); at < shape.reply_bytes; at += exchange.kStep) {
        Sum<Format> sum;
        for (int term = 0; term < counts[home]; ++term) {
          sum.add(Row<kWhole>(experts.outputs, places[home][term], shape.reply_bytes).load(at), weights[home][term]);
        }
        *(Vector*)(reply + at) = sum.rounded();
      }
    }
    __syncthreads();
  }
  arena::signal_all(peers, exchange.signal(kRepliesSent), epoch);

  exchange.gather<Format, kWhole>(out, tokens, epoch);
}

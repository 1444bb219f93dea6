// all2all in one launch: send, apply the experts, gather.
#pragma once

#include "exchange.h"

template <bool kWhole>
__global__ void __launch_bounds__(kThreads) all2all_kernel(arena::Peers peers, Shape shape, Tokens tokens, void* out) {
  const Exchange exchange(peers, shape);
  const uint32_t epoch = arena::next_epoch(peers, exchange.signal(kEpoch));
  exchange.send<kWhole>(tokens, epoch);

  __shared__ bool is_here[kRanks];
  __shared__ float gains[kRanks];
  arena::wait_all(peers, exchange.signal(kRowsSent), epoch);
  for (int64_t token = blockIdx.x; token < shape.max_tokens; token += gridDim.x) {
    if (const int home = threadIdx.x; home < kRanks) {
      // Each of this rank's experts multiplies by 1 + rank, so their weights add up.
      float weight = 0;
      bool is_routed = false;
      for (int at = 0; home < peers.world_size && at < shape.top_k; ++at) {
        const Slot slot = exchange.route(home, token)[at];
        if (exchange.owner(slot.expert) == peers.rank) weight += slot.weight, is_routed = true;
      }
      is_here[home] = is_routed;
      gains[home] = weight * (1 + peers.rank);
    }
    __syncthreads();
    for (int64_t at = exchange.first_byte(); at < shape.row_bytes; at += exchange.kStep) {
      Vector rows[kRanks];
#pragma unroll
      for (int home = 0; home < kRanks; ++home) {
        rows[home] = is_here[home] ? *(const Vector*)(exchange.row(home, token) + at) : Vector{};
      }
#pragma unroll
      for (int home = 0; home < kRanks; ++home) {
        if (!is_here[home]) continue;
        Sum<Fp16> sum;
        sum.add(rows[home], gains[home]);
        *(Vector*)arena::on_rank(peers, exchange.reply(peers.rank, token) + at, home) = sum.rounded();
      }
    }
    __syncthreads();
  }
  arena::signal_all(peers, exchange.signal(kRepliesSent), epoch);

  exchange.gather<Fp16, kWhole>(out, tokens.count, epoch);
}

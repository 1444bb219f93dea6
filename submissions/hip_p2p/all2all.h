// all2all in one launch: send, apply the experts, gather.
#pragma once

#include "exchange.h"

template <bool kWhole>
__global__ void __launch_bounds__(kThreads) all2all_kernel(const Exchange exchange, const Tokens tokens, void* out) {
  const auto& [peers, shape, layout] = exchange;
  const uint32_t epoch = arena::next_epoch(peers, exchange.signal(kEpoch));
  exchange.send<kWhole>(tokens, epoch);

  const int home = exchange.peer();
  arena::wait_all(peers, exchange.signal(kRowsSent), epoch);
  for (int token = blockIdx.x; exchange.has_peer() && token < shape.max_tokens; token += gridDim.x) {
    // Each of this rank's experts multiplies by 1 + rank, so their weights add up.
    float gain = 0;
    bool is_routed = false;
    for (int at = 0; at < shape.top_k; ++at) {
      const Slot slot = exchange.route(home, token)[at];
      if (exchange.lives_on(slot.expert, peers.rank)) gain += slot.weight * (1 + peers.rank), is_routed = true;
    }
    if (!is_routed) continue;
    const char* row = exchange.row(home, token);
    char* reply = arena::on_rank(peers, exchange.reply(peers.rank, token), home);
    const auto apply_experts = [&](int at, Vector vector) {
      Sum<Fp16> sum;
      sum.add(vector, gain);
      *(Vector*)(reply + at) = sum.rounded();
    };
    exchange.move(shape.row_bytes, [&](int at) { return *(const Vector*)(row + at); }, apply_experts);
  }
  arena::signal_all(peers, exchange.signal(kRepliesSent), epoch);

  exchange.gather<Fp16, kWhole>(out, tokens.count, epoch);
}

// What allreduce and sp-rmsnorm share. All data is pushed, since a write to a peer, unlike a read, waits for nothing.
//
// A block talks only to the same block of its peers, and a case's launches all have the same grid. Inboxes are used
// by turns: a rank fills one again two calls later, and in the call between it has heard from every peer, whose
// earlier kernel had then ended. Results are written to a peer only after hearing from it in the same call.
#pragma once

#include <moe_arena/gpu.h>

#include "vectors.h"

constexpr int kRanks = arena::kMaxRanks;
constexpr int kThreads = 512;
constexpr int kSignalsPerBlock = 32;

// A block's signals: one from each rank for its terms, one for its results, and its own epoch.
enum Signal { kTermsSent = 0, kResultsSent = kRanks, kEpoch = 2 * kRanks };

__device__ inline int signal_of(Signal which) { return blockIdx.x * kSignalsPerBlock + which; }

__device__ inline void meet(const arena::Peers& peers, Signal which, uint32_t epoch) {
  arena::signal_all(peers, signal_of(which), epoch);
  arena::wait_all(peers, signal_of(which), epoch);
}

// This call's inbox: a slot for each rank's terms. The two inboxes open the heap, and the result follows them.
struct Inbox {
  char* start;
  int64_t slot_bytes;

  __device__ Inbox(const arena::Peers& peers, int64_t slot_bytes, uint32_t epoch)
      : start(peers.heap + epoch % 2 * peers.world_size * slot_bytes), slot_bytes(slot_bytes) {}

  __device__ char* result(const arena::Peers& peers) const { return peers.heap + 2 * peers.world_size * slot_bytes; }

  __device__ void send(const arena::Peers& peers, int rank, int64_t at, Vector terms) const {
    *(Vector*)arena::on_rank(peers, start + peers.rank * slot_bytes + at, rank) = terms;
  }

  // In rank order, so that all ranks get the same bits. Four loads are under way before the first addition.
  template <class Format>
  __device__ Sum<Format> add_up(const arena::Peers& peers, int64_t at) const {
    Sum<Format> sum;
#pragma unroll 4
    for (int rank = 0; rank < peers.world_size; ++rank) sum.add(*(const Vector*)(start + rank * slot_bytes + at), 1);
    return sum;
  }
};

// Not unrolled: stores wait for nothing, and an address for every rank would not fit into the scalar registers.
template <class Value>
__device__ void publish(const arena::Peers& peers, char* place, Value value) {
#pragma unroll 1
  for (int rank = 0; rank < peers.world_size; ++rank) *(Value*)arena::on_rank(peers, place, rank) = value;
}

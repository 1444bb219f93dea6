// The journey of a token, there and back:
//   send     home writes its route to every rank, and its row once to each rank that holds any of its experts
//   (the experts' rank does its part, and writes one reply to the home rank)
//   gather   home adds up the replies
//
// Block b handles tokens b, b + blocks, … of every rank, and talks only to block b of its peers. So no block waits
// for another of its own grid, and no counts are exchanged. Nothing is ever reset: a rank sends again only after
// every peer has replied, by when they have read its rows, and they reply again only after it has gathered.
#pragma once

#include <moe_arena/gpu.h>

#include "vectors.h"

constexpr int kThreads = 512;
constexpr int kRanks = arena::kMaxRanks;
constexpr int kNoExpert = -1;

struct Shape {
  int64_t world_size, local_experts, top_k, max_tokens, row_bytes, scales_per_row, reply_bytes, blocks;
};

struct Slot {
  int32_t expert;
  float weight;
};

struct Tokens {
  const void* x;
  const float* scales;
  const int32_t* indices;
  const float* weights;
  int64_t count;
};

// Every heap has a route, a row and a reply for each token of each rank.
struct Layout {
  int64_t scales_at, row_stride, reply_stride, rows_at, replies_at, bytes;

  static __host__ __device__ int64_t padded(int64_t bytes) { return (bytes + 127) / 128 * 128; }

  explicit __host__ __device__ Layout(const Shape& shape) {
    const int64_t entries = shape.world_size * shape.max_tokens;
    scales_at = padded(shape.row_bytes);
    row_stride = scales_at + padded(shape.scales_per_row * sizeof(float));
    reply_stride = padded(shape.reply_bytes);
    rows_at = padded(entries * shape.top_k * sizeof(Slot));
    replies_at = rows_at + entries * row_stride;
    bytes = replies_at + entries * reply_stride;
  }
};

// A block's signals: one from each rank for its rows, one for its replies, and its own epoch.
constexpr int kSignalsPerBlock = 32;
enum Signal { kRowsSent = 0, kRepliesSent = kRanks, kEpoch = 2 * kRanks };

struct Exchange {
  const arena::Peers& peers;
  const Shape& shape;
  const Layout layout;

  __device__ Exchange(const arena::Peers& peers, const Shape& shape) : peers(peers), shape(shape), layout(shape) {}

  static __device__ int signal(Signal which) { return blockIdx.x * kSignalsPerBlock + which; }
  static __device__ int64_t first_byte() { return threadIdx.x * kVectorBytes; }
  static constexpr int kStep = kThreads * kVectorBytes;

  __device__ int64_t entry(int rank, int64_t token) const { return rank * shape.max_tokens + token; }
  __device__ Slot* route(int home, int64_t token) const { return (Slot*)peers.heap + entry(home, token) * shape.top_k; }
  __device__ char* row(int home, int64_t token) const {
    return peers.heap + layout.rows_at + entry(home, token) * layout.row_stride;
  }
  __device__ char* reply(int from, int64_t token) const {
    return peers.heap + layout.replies_at + entry(from, token) * layout.reply_stride;
  }
  __device__ int owner(int expert) const { return expert == kNoExpert ? -1 : expert / int(shape.local_experts); }

  template <bool kWhole>
  __device__ void send(const Tokens& tokens, uint32_t epoch) const {
    for (int64_t token = blockIdx.x; token < shape.max_tokens; token += gridDim.x) {
      // An empty route tells the peers that there is no such token.
      const bool exists = token < tokens.count;
      for (int at = threadIdx.x; at < peers.world_size * int(shape.top_k); at += kThreads) {
        const int rank = at / int(shape.top_k), slot = at % int(shape.top_k);
        const int64_t given = token * shape.top_k + slot;
        arena::on_rank(peers, route(peers.rank, token), rank)[slot] =
            exists ? Slot{tokens.indices[given], tokens.weights[given]} : Slot{kNoExpert, 0};
      }
      if (!exists) continue;
      uint32_t ranks = 0;
      for (int slot = 0; slot < shape.top_k; ++slot) ranks |= bit(owner(tokens.indices[token * shape.top_k + slot]));

      const Row<kWhole> source(tokens.x, token, shape.row_bytes);
      char* target = row(peers.rank, token);
      for (int64_t at = first_byte(); at < shape.row_bytes; at += kStep) write_to(ranks, target + at, source.load(at));
      for (int64_t at = threadIdx.x; at < shape.scales_per_row; at += kThreads) {
        write_to(ranks, target + layout.scales_at + at * sizeof(float), tokens.scales[token * shape.scales_per_row + at]);
      }
    }
    arena::signal_all(peers, signal(kRowsSent), epoch);
  }

  template <class Format, bool kWhole>
  __device__ void gather(void* out, int64_t tokens, uint32_t epoch) const {
    arena::wait_all(peers, signal(kRepliesSent), epoch);
    for (int64_t token = blockIdx.x; token < tokens; token += gridDim.x) {
      uint32_t ranks = 0;
      for (int slot = 0; slot < shape.top_k; ++slot) ranks |= bit(owner(route(peers.rank, token)[slot].expert));
      const Row<kWhole> target(out, token, shape.reply_bytes);
      for (int64_t at = first_byte(); at < shape.reply_bytes; at += kStep) {
        // All loads are issued before the first is used.
        Vector replies[kRanks];
#pragma unroll
        for (int rank = 0; rank < kRanks; ++rank) {
          replies[rank] = ranks >> rank & 1 ? *(const Vector*)(reply(rank, token) + at) : Vector{};
        }
        Sum<Format> sum;
#pragma unroll
        for (int rank = 0; rank < kRanks; ++rank) sum.add(replies[rank], 1);
        target.store(at, sum.rounded());
      }
    }
  }

 private:
  static __device__ uint32_t bit(int rank) { return rank < 0 ? 0 : 1u << rank; }

  template <class T>
  __device__ void write_to(uint32_t ranks, char* local, T value) const {
#pragma unroll
    for (int rank = 0; rank < kRanks; ++rank) {
      if (ranks >> rank & 1) *(T*)arena::on_rank(peers, local, rank) = value;
    }
  }
};

inline bool is_whole(const void* tensor, int64_t row_bytes) { return (uintptr_t(tensor) | row_bytes) % kVectorBytes == 0; }

// Included once for each instruction set, after its vector types and its loads and stores.

constexpr size_t kLine = 32;  // elements in a cache line
constexpr size_t kVectors = kLine / kLanes;

template <bool kAdds, bool kStreams>
inline void scale(Half* target, const Half* sum, const Half* source, float factor, size_t width, Lookahead& ahead) {
  const char *next = ahead.next, *end = ahead.end;
  size_t at = 0;
  for (; at + 2 * kLine <= width; at += 2 * kLine) {
    if (next < end) __builtin_prefetch(next, 0, 2), next += 64;
    for (size_t v = 0; v < 2 * kLine; v += kLanes) {
      const Floats product = load(source + at + v) * factor, result = kAdds ? product + load(sum + at + v) : product;
      kStreams ? stream(target + at + v, result) : store(target + at + v, result);
    }
  }
  for (; at < width; ++at) {
    portable::store(target + at, portable::load(source + at) * factor + (kAdds ? portable::load(sum + at) : 0));
  }
  ahead.next = next;
}

template <bool kBf16>
inline Floats load_as(const Half* from) {
  return kBf16 ? __builtin_bit_cast(Floats, Words(load_words(from) << 16)) : load(from);
}

// For bf16, a NaN whose payload is only in the low bits would become infinity; arithmetic never makes one.
template <bool kBf16>
inline void store_as(Half* to, Floats values) {
  const Words bits = __builtin_bit_cast(Words, values);
  kBf16 ? store_words(to, (bits + 0x7fff + (bits >> 16 & 1)) >> 16) : store(to, values);
}

template <bool kBf16>
inline void weighted_sum(Half* target, const Half* const* sources, const float* weights, int count, size_t width) {
  size_t at = 0;
  for (; at + 2 * kLine <= width; at += 2 * kLine) {
    Floats totals[2 * kVectors] = {};
    for (int i = 0; i < count; ++i) {
      const Half* source = sources[i] + at;
      __builtin_prefetch(source + 4 * kLine), __builtin_prefetch(source + 5 * kLine);
      for (size_t v = 0; v < 2 * kVectors; ++v) totals[v] += load_as<kBf16>(source + v * kLanes) * weights[i];
    }
    alignas(64) Half lines[2 * kLine];
    for (size_t v = 0; v < 2 * kVectors; ++v) store_as<kBf16>(lines + v * kLanes, totals[v]);
    if (uintptr_t(target) % 64 == 0) {
      for (size_t line = 0; line < 2; ++line)
        stream_line((char*)(target + at + line * kLine), (char*)(lines + line * kLine));
    } else {
      std::memcpy(target + at, lines, sizeof lines);
    }
  }
  for (; at < width; ++at) {
    float total = 0;
    for (int i = 0; i < count; ++i) total += portable::load_as<kBf16>(sources[i] + at) * weights[i];
    portable::store_as<kBf16>(target + at, total);
  }
}

inline void scatter(char* const* targets, int count, const char* source, size_t bytes) {
  constexpr size_t kPiece = 512;
  size_t at = 0;
  // Targets are aligned whenever their length is.
  for (; bytes % 64 == 0 && at < bytes; at += kPiece) {
    const size_t end = std::min(bytes, at + kPiece);
    for (size_t line = at; line < end; line += 64) __builtin_prefetch(source + line + 4 * kPiece);
    for (int i = 0; i < count; ++i) {
      for (size_t line = at; line < end; line += 64) stream_line(targets[i] + line, source + line);
    }
  }
  for (int i = 0; at == 0 && i < count; ++i) std::memcpy(targets[i], source, bytes);
}

constexpr RowOps kOps{{{scale<false, false>, scale<false, true>}, {scale<true, false>, scale<true, true>}},
                      {weighted_sum<false>, weighted_sum<true>},
                      scatter};

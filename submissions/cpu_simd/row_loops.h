// Included once for each instruction set, after its Floats, kLanes, load, store and stream.

constexpr size_t kLine = 32;  // elements in a cache line
constexpr size_t kVectors = kLine / kLanes;

inline void scale(Half* target, const Half* source, float factor, size_t width, Lookahead& ahead) {
  const char *next = ahead.next, *end = ahead.end;
  size_t at = 0;
  for (; at + 2 * kLine <= width; at += 2 * kLine) {
    if (next < end) __builtin_prefetch(next, 0, 2), next += 64;
    for (size_t v = 0; v < 2 * kVectors; ++v) store(target + at + v * kLanes, load(source + at + v * kLanes) * factor);
  }
  for (; at < width; ++at) target[at] = portable::narrow(portable::widen(source[at]) * factor);
  ahead.next = next;
}

inline void sum(Half* target, const Half* first, float factor, const Half* const* others, int count, size_t width) {
  const bool aligned = uintptr_t(target) % 64 == 0;
  size_t at = 0;
  for (; at + 2 * kLine <= width; at += 2 * kLine) {
    Floats totals[2 * kVectors];
    for (size_t v = 0; v < 2 * kVectors; ++v) totals[v] = load(first + at + v * kLanes) * factor;
    for (int i = 0; i < count; ++i) {
      const Half* other = others[i] + at;
      for (size_t v = 0; v < 2 * kVectors; ++v) totals[v] += load(other + v * kLanes);
    }
    if (aligned) {
      for (size_t v = 0; v < 2 * kVectors; ++v) stream(target + at + v * kLanes, totals[v]);
    } else {
      for (size_t v = 0; v < 2 * kVectors; ++v) store(target + at + v * kLanes, totals[v]);
    }
  }
  for (; at < width; ++at) {
    float total = portable::widen(first[at]) * factor;
    for (int i = 0; i < count; ++i) total += portable::widen(others[i][at]);
    target[at] = portable::narrow(total);
  }
}

constexpr RowOps kOps{scale, sum};

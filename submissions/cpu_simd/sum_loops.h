// Included once for each instruction set, inside its namespace.

inline Floats load_floats(const void* from) {
  Floats values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

inline void store_floats(void* to, Floats values) { std::memcpy(to, &values, sizeof values); }
inline Words bits_of(Floats values) { return __builtin_bit_cast(Words, values); }
inline Floats magnitude_of(Floats values) { return __builtin_bit_cast(Floats, Words(bits_of(values) & 0x7fffffff)); }

template <Format kFormat>
inline Floats load_element(const char* row, size_t at) {
  return kFormat == kFp32 ? load_floats(row + 4 * at) : load_as<kFormat == kBf16>((const Half*)row + at);
}

template <Format kFormat>
inline void add(float* totals, const char* const* sources, int count, size_t width) {
  constexpr size_t kStep = 8 * kLanes;
  size_t at = 0;
  for (; at + kStep <= width; at += kStep) {
    Floats sums[8] = {};
    for (int i = 0; i < count; ++i) {
      for (size_t line = 0; line < kStep * size_of(kFormat); line += 64) {
        __builtin_prefetch(sources[i] + at * size_of(kFormat) + line + 512);
      }
      for (size_t v = 0; v < 8; ++v) sums[v] += load_element<kFormat>(sources[i], at + v * kLanes);
    }
    for (size_t v = 0; v < 8; ++v) store_floats(totals + at + v * kLanes, sums[v]);
  }
  for (; at < width; ++at) {
    totals[at] = 0;
    for (int i = 0; i < count; ++i) totals[at] += portable::load_element<kFormat>(sources[i], at);
  }
}

// To the nearest e4m3, ties to even, for values within its range. Zero has no sign, which in fnuz would be NaN.
template <int kBias>
inline Words to_fp8(Floats values) {
  // Adding this leaves a subnormal's three bits, rounded, at the bottom of the mantissa.
  constexpr float kShift = 1 << (21 - kBias);
  const Words magnitude = bits_of(magnitude_of(values));
  const Words subnormal = bits_of(magnitude_of(values) + kShift) - __builtin_bit_cast(uint32_t, kShift);
  const Words normal = (magnitude - ((127 - kBias) << 23) + 0x7ffff + (magnitude >> 20 & 1)) >> 20;
  const Words code = (magnitude < (128 - kBias) << 23 ? subnormal : normal) & 0x7f;
  return code == 0 ? code : code | (bits_of(values) >> 24 & 0x80);
}

template <Format kFormat>
inline void narrow_row(char* target, const float* values, float factor, size_t width) {
  for (size_t at = 0; at < width; at += kPadding, target += kPadding * size_of(kFormat)) {
    [[maybe_unused]] Half codes[kPadding];
    for (size_t v = 0; v < kPadding; v += kLanes) {
      const Floats scaled = load_floats(values + at + v) * factor;
      if constexpr (kFormat == kFp32) {
        store_floats(target + 4 * v, scaled);
      } else if constexpr (size_of(kFormat) == 2) {
        store_as<kFormat == kBf16>((Half*)target + v, scaled);
      } else {
        store_words(codes + v, to_fp8<(kFormat == kFp8 ? 7 : 8)>(scaled));
      }
    }
    if constexpr (size_of(kFormat) == 1) std::copy_n(codes, kPadding, target);
  }
}

inline Magnitudes weigh(float* values, const float* weights, size_t width) {
  // Several of each, so that no addition waits for the one before.
  Floats squares[4] = {}, largest[4] = {};
  for (size_t at = 0; at < width; at += 4 * kLanes) {
    for (size_t v = 0; v < 4; ++v) {
      const Floats value = load_floats(values + at + v * kLanes);
      const Floats weighted = value * load_floats(weights + at + v * kLanes), magnitude = magnitude_of(weighted);
      store_floats(values + at + v * kLanes, weighted);
      squares[v] += value * value;
      largest[v] = magnitude > largest[v] ? magnitude : largest[v];
    }
  }
  float lanes[2][4 * kLanes];
  std::memcpy(lanes[0], squares, sizeof squares), std::memcpy(lanes[1], largest, sizeof largest);
  Magnitudes found{};
  for (size_t lane = 0; lane < 4 * kLanes; ++lane) {
    found = {found.squares + lanes[0][lane], std::max(found.largest, lanes[1][lane])};
  }
  return found;
}

constexpr SumOps kSumOps{
    &kOps,
    {add<kFp16>, add<kBf16>, add<kFp32>},
    {narrow_row<kFp16>, narrow_row<kBf16>, narrow_row<kFp32>, narrow_row<kFp8>, narrow_row<kFp8Fnuz>},
    weigh};

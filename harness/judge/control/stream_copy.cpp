// Copies whose stores bypass the cache, so that no line is read only to be overwritten.
// Both buffers are aligned to a cache line, and may be touched up to the end of the last one.
#include <cstddef>
#include <cstring>
#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace {

void copy_line(char* target, const char* source) {
#if defined(__AVX512F__)
  _mm512_stream_si512((__m512i*)target, *(const __m512i*)source);
#elif defined(__AVX__)
  for (int part = 0; part < 2; ++part) _mm256_stream_si256((__m256i*)target + part, ((const __m256i*)source)[part]);
#elif defined(__SSE2__)
  for (int part = 0; part < 4; ++part) _mm_stream_si128((__m128i*)target + part, ((const __m128i*)source)[part]);
#else
  std::memcpy(target, source, 64);
#endif
}

}  // namespace

extern "C" void stream_copy(char* target, const char* source, size_t nbytes) {
  for (size_t at = 0; at < nbytes; at += 64) copy_line(target + at, source + at);
#ifdef __SSE2__
  _mm_sfence();
#endif
}

// One run of addresses does not keep enough reads in flight for some processors' memory.
extern "C" void interleaved_copy(char* target, const char* source, size_t nbytes) {
  constexpr size_t kRuns = 4, kStep = 128, kAhead = 256;
  const size_t run = nbytes / kRuns / kStep * kStep;
  for (size_t at = 0; at < run; at += kStep) {
    for (size_t start = at; start < kRuns * run; start += run) {
      for (size_t line = start; line < start + kStep; line += 64) {
        __builtin_prefetch(source + line + kAhead);
        copy_line(target + line, source + line);
      }
    }
  }
  stream_copy(target + kRuns * run, source + kRuns * run, nbytes - kRuns * run);
}

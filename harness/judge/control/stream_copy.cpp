// A copy whose stores bypass the cache, so that no line is read only to be overwritten.
#include <cstddef>
#include <cstring>
#ifdef __SSE2__
#include <immintrin.h>
#endif

// Both buffers are aligned to a cache line, and may be touched up to the end of the last one.
extern "C" void stream_copy(char* target, const char* source, size_t nbytes) {
#if defined(__AVX512F__)
  for (size_t at = 0; at < nbytes; at += 64)
    _mm512_stream_si512((__m512i*)(target + at), *(const __m512i*)(source + at));
  _mm_sfence();
#elif defined(__AVX__)
  for (size_t at = 0; at < nbytes; at += 32)
    _mm256_stream_si256((__m256i*)(target + at), *(const __m256i*)(source + at));
  _mm_sfence();
#elif defined(__SSE2__)
  for (size_t at = 0; at < nbytes; at += 16) _mm_stream_si128((__m128i*)(target + at), *(const __m128i*)(source + at));
  _mm_sfence();
#else
  std::memcpy(target, source, nbytes);
#endif
}

// Named stretches of a rank's timeline, for host code. Outside `profile`, each costs one load.
#pragma once

#include <time.h>

#include <cstdint>
#include <cstring>

namespace arena {

struct SpanLog {
  int64_t capacity, count;
  struct Entry {
    char name[48];
    int64_t begin_ns, end_ns, cpu_ns, waits_for;
  } entries[];
};

}  // namespace arena

extern "C" {
// The kit points this at a log while a profile is recorded.
__attribute__((weak, visibility("default"))) arena::SpanLog* arena_span_log;
}

namespace arena {

// Lasts until the end of its scope. `waits_for` is a rank, or kEveryone for a meeting of all ranks.
class Span {
 public:
  static constexpr int kEveryone = -1, kNoOne = -2;

  explicit Span(const char* name, int waits_for = kNoOne) {
    if (__builtin_expect(arena_span_log != nullptr, 0)) begin(name, waits_for);
  }

  ~Span() {
    if (!entry_) return;
    entry_->cpu_ns = now(CLOCK_THREAD_CPUTIME_ID) - entry_->cpu_ns;
    entry_->end_ns = now(CLOCK_MONOTONIC);
  }

  Span(const Span&) = delete;

 private:
  static int64_t now(clockid_t clock) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1'000'000'000ll + time.tv_nsec;
  }

  __attribute__((noinline, cold)) void begin(const char* name, int waits_for) {
    const int64_t index = __atomic_fetch_add(&arena_span_log->count, 1, __ATOMIC_RELAXED);
    if (index >= arena_span_log->capacity) return;
    entry_ = &arena_span_log->entries[index];
    std::strncpy(entry_->name, name, sizeof entry_->name - 1);
    entry_->waits_for = waits_for;
    entry_->begin_ns = now(CLOCK_MONOTONIC);
    entry_->cpu_ns = now(CLOCK_THREAD_CPUTIME_ID);
  }

  SpanLog::Entry* entry_ = nullptr;
};

}  // namespace arena

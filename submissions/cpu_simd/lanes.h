// When ranks outnumber cores, every rank keeps a thread on every core, and the threads of one core form a lane.
// Lanes exchange their own share of the tokens, so a row never has to move from one core's cache to another's,
// and all cores get the same work however unevenly the tokens are spread over the ranks.
#pragma once

#include <moe_arena/cpu.h>
#include <sched.h>

#include <algorithm>
#include <memory>
#include <thread>

class Lanes {
 public:
  // Pins the calling thread to cores[own], and starts a helper on each of the others.
  Lanes(const int* cores, int count, int own) : own_(own), helpers_(new Helper[count]()) {
    for (int lane = 0; lane < count; ++lane) {
      if (lane != own) std::thread([this, lane, core = cores[lane]] { help(lane, core); }).detach();
    }
    if (count > 1) pin(cores[own]);
  }

  // Calls work(lane) for one lane or for all of them, and returns the largest result.
  template <class Work>
  int run(int count, const Work& work) {
    if (count == 1) return work(0);
    work_ = &work;
    call_ = [](const void* any, int lane) { return (*static_cast<const Work*>(any))(lane); };
    ++calls_;
    started_.add(1, calls_);
    int result = work(own_);
    for (int lane = 0; lane < count; ++lane) {
      if (lane == own_) continue;
      helpers_[lane].finished.wait_for(calls_, kNever);
      result = std::max(result, helpers_[lane].result);
    }
    return result;
  }

 private:
  // A helper's own waits for other ranks are bounded.
  static constexpr auto kNever = arena::Clock::time_point::max();

  struct Helper {
    arena::Counter finished;
    int result;
  };

  static void pin(int core) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(core, &set);
    sched_setaffinity(0, sizeof set, &set);
  }

  void help(int lane, int core) {
    pin(core);
    for (uint32_t call = 1;; ++call) {
      started_.sleep_until(call, kNever);
      helpers_[lane].result = call_(work_, lane);
      helpers_[lane].finished.add(1, call);
    }
  }

  const int own_;
  const std::unique_ptr<Helper[]> helpers_;
  arena::Counter started_{};
  uint32_t calls_ = 0;
  const void* work_ = nullptr;
  int (*call_)(const void*, int) = nullptr;
};

// A parallel loop on the thread pool that XLA lends to a handler. A pool of our own would
// compete with it for the cores.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace griffin {

// Calls `task(i)` for each i below `count`, on at most `threads` threads, and waits for them.
//
// The caller works too, and waits only for tasks that another thread has begun. So a busy pool
// cannot deadlock it, and a helper that starts late finds nothing to do and never touches `task`.
template <typename Task>
void ParallelFor(xla::ffi::ThreadPool& pool, int64_t threads, int64_t count, const Task& task) {
  threads = std::min({threads, count, pool.num_threads()});
  if (threads <= 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  struct Progress {
    std::atomic<int64_t> begun{0};
    std::atomic<int64_t> done{0};
  };
  auto progress = std::make_shared<Progress>();
  auto work = [progress, count, &task] {
    for (int64_t i; (i = progress->begun.fetch_add(1)) < count; progress->done.fetch_add(1)) {
      task(i);
    }
  };
  for (int64_t helper = 1; helper < threads; ++helper) pool.Schedule(decltype(work)(work));
  work();
  while (progress->done.load() < count) std::this_thread::yield();
}

}  // namespace griffin

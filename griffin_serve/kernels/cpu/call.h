// One call of a kernel: its arrays, its settings and its threads. Nothing here knows XLA, so the
// kernels also run in a plain program, under a sanitiser or an emulator.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <thread>

#include "tiles.h"

namespace griffin {

inline void Require(bool condition) {
  if (!condition) throw std::invalid_argument("the shapes of the kernel's arrays do not agree");
}

struct Buffer {
  void* data;
  size_t item_bytes;
  std::vector<int64_t> shape;
};

// A contiguous array. `At` takes leading indices, and points at the rest.
template <typename Item, size_t kRank>
struct Array {
  using Shape = std::array<int64_t, kRank>;
  Item* data;
  Shape shape;

  template <typename... Indices>
  Item* At(Indices... indices) const {
    const int64_t full[kRank] = {static_cast<int64_t>(indices)...};
    int64_t offset = 0;
    for (size_t axis = 0; axis < kRank; ++axis) offset = offset * shape[axis] + full[axis];
    return data + offset;
  }
};

// Hands out buffers in order, and checks that each is what the kernel takes it for.
class Buffers {
 public:
  void Add(Buffer buffer) { buffers_.push_back(std::move(buffer)); }

  template <typename Item, size_t kRank>
  Array<Item, kRank> Next() {
    Require(next_ < buffers_.size());
    const Buffer& buffer = buffers_[next_++];
    Require(buffer.item_bytes == sizeof(Item) && buffer.shape.size() == kRank);
    Array<Item, kRank> array = {static_cast<Item*>(buffer.data), {}};
    std::copy_n(buffer.shape.begin(), kRank, array.shape.begin());
    return array;
  }

  template <typename Item, size_t kRank>
  Array<Item, kRank> Next(const std::array<int64_t, kRank>& shape) {
    const auto array = Next<Item, kRank>();
    Require(array.shape == shape);
    return array;
  }

 private:
  std::vector<Buffer> buffers_;
  size_t next_ = 0;
};

// Borrowed threads. A pool of our own would compete with XLA's for the cores.
struct Threads {
  int64_t count;
  std::function<void(std::function<void()>)> schedule;

  // Calls `task(i)` for each i below `tasks`, and waits. `work` is a rough count of multiply-adds.
  //
  // Each thread walks a share of its own in order, so a task can prefetch for the next. Then it
  // helps with the other shares. The caller works too, and waits only for tasks that have begun. So
  // a busy pool cannot deadlock it, and a late helper finds nothing and never touches `task`.
  template <typename Task>
  void For(int64_t tasks, int64_t work, const Task& task) const {
    constexpr int64_t kWorkToWakeAThread = 1 << 20;
    const int64_t threads = std::min({work / kWorkToWakeAThread, tasks, count});
    if (threads <= 1) {
      for (int64_t i = 0; i < tasks; ++i) task(i);
      return;
    }
    struct alignas(64) Share {
      std::atomic<int64_t> next, done;
      int64_t end;
    };
    const auto shares = std::make_shared<std::vector<Share>>(threads);
    for (int64_t s = 0; s < threads; ++s) {
      Share& share = (*shares)[s];
      share.next = share.done = s * tasks / threads, share.end = (s + 1) * tasks / threads;
    }
    const auto help = [shares, threads, &task](int64_t own) {
      for (int64_t s = own; s < own + threads; ++s) {
        Share& share = (*shares)[s % threads];
        for (int64_t i; (i = share.next++) < share.end; ++share.done) task(i);
      }
    };
    for (int64_t helper = 1; helper < threads; ++helper) schedule([=] { help(helper); });
    help(0);
    for (const Share& share : *shares) {
      while (share.done < share.end) std::this_thread::yield();
    }
  }
};

// In the units of `work`: copying a float, an exponential, and reading a weight from memory.
constexpr int64_t kCopyWork = 16, kExpWork = 16, kReadWork = 4;

struct Call {
  Buffers inputs, outputs;
  std::vector<int64_t> settings;
  Threads threads;
  const InstructionSet* loops;
};

void Matmul(Call&);
void Attention(Call&);
void Masses(Call&);

// Throws if a name is unknown, or if the arrays do not suit the kernel.
inline void RunKernel(std::string_view kernel, std::string_view instruction_set, Call& call) {
  call.loops = nullptr;
  for (const auto& set : InstructionSets()) {
    if (set.name == instruction_set) call.loops = &set;
  }
  if (!call.loops) throw std::invalid_argument("unsupported instruction set");
  if (kernel == "matmul") return Matmul(call);
  if (kernel == "attention") return Attention(call);
  if (kernel == "masses") return Masses(call);
  throw std::invalid_argument("unknown kernel");
}

}  // namespace griffin

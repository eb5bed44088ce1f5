// Attends to each row's ring and new tokens, then writes those into the ring, in place.
// attention_cpu.py describes the arrays.
//
// Blocks of keys are cut at fixed positions and merged in order. So a token's result is the same to
// the last bit, wherever the chunks fall and however the work is shared among threads.

#include <cmath>

#include "call.h"

namespace griffin {
namespace {

// One head's keys and values, of which position p is at index (p - origin) % capacity.
// Values are [capacity][head_dim]. Keys are [capacity / kPanel][head_dim][kPanel].
struct Store {
  uint16_t *keys, *values;
  int64_t origin, capacity, head_dim;

  int64_t Index(int64_t position) const { return (position - origin) % capacity; }

  void Write(int64_t position, const uint16_t* key, const uint16_t* value) const {
    const int64_t index = Index(position), lane = index % kPanel;
    uint16_t* const column = keys + (index - lane) * head_dim + lane;
    for (int64_t d = 0; d < head_dim; ++d) column[d * kPanel] = key[d];
    std::copy_n(value, head_dim, values + index * head_dim);
  }
};

// One key/value head of one row.
struct Head {
  int64_t row, number, start, length;
  Store ring;
  Store fresh;  // The new tokens, after the older ones of the panel in which they begin.
};

// A tile of a head's queries, counted through its tokens and their groups.
struct Queries {
  const Head* head;
  int64_t first;
  int count;
  int64_t first_key, end_key;  // The positions that any of them sees, from a panel's start.
  int64_t first_partial;

  int64_t Blocks() const { return CeilDiv(end_key, kKeyBlock) - first_key / kKeyBlock; }
};

// Adds one block's softmax to that of the blocks before it. It is never inlined, so that both of
// its callers round alike.
__attribute__((noinline)) void Merge(float* total, const float* part, int count, int64_t head_dim) {
  for (int q = 0; q < count; ++q, total += head_dim + 2, part += head_dim + 2) {
    const float peak = std::max(total[head_dim], part[head_dim]);
    const float old_share = std::exp(total[head_dim] - peak);
    const float new_share = std::exp(part[head_dim] - peak);
    for (int64_t d = 0; d < head_dim + 2; ++d)
      total[d] = total[d] * old_share + part[d] * new_share;
    total[head_dim] = peak;
  }
}

class RingAttention {
 public:
  explicit RingAttention(Call& call) : call_(call), window_(call.settings.at(0)) {
    queries_ = call.inputs.Next<const float, 5>();
    const auto [rows, time, heads, group, head_dim] = queries_.shape;
    group_ = group, head_dim_ = head_dim;
    keys_ = call.inputs.Next<const uint16_t, 4>({rows, time, heads, head_dim});
    values_ = call.inputs.Next<const uint16_t, 4>(keys_.shape);
    const auto slots = call.inputs.Next<const int32_t, 1>({rows});
    const auto starts = call.inputs.Next<const int32_t, 1>({rows});
    const auto lengths = call.inputs.Next<const int32_t, 1>({rows});
    y_ = call.outputs.Next<float, 5>(queries_.shape);
    const auto ring_keys = call.outputs.Next<uint16_t, 4>();
    const auto ring_values = call.outputs.Next<uint16_t, 4>(ring_keys.shape);
    const int64_t capacity = ring_keys.shape[2], room = CeilDiv(time + kPanel - 1, kPanel) * kPanel;
    const auto fresh = call.outputs.Next<uint16_t, 5>({2, rows, heads, room, head_dim});
    Require(ring_keys.shape[1] == heads && ring_keys.shape[3] == head_dim);
    Require(capacity > 0 && capacity % kPanel == 0 && head_dim % kPanel == 0);

    for (int64_t row = 0; row < rows; ++row) {
      const int64_t slot = slots.data[row], start = starts.data[row], length = lengths.data[row];
      Require(slot >= 0 && start >= 0 && 0 <= length && length <= time);
      const int64_t live = slot < ring_keys.shape[0] ? length : 0;
      std::fill(y_.At(row, live), y_.At(row, time), 0.0f);
      for (int64_t h = 0; live && h < heads; ++h) {
        heads_.push_back(
            {row, h, start, length,
             Store{ring_keys.At(slot, h), ring_values.At(slot, h), 0, capacity, head_dim},
             Store{fresh.At(0, row, h), fresh.At(1, row, h), start / kPanel * kPanel, room,
                   head_dim}});
      }
    }
  }

  void Run() {
    const int64_t copies = heads_.size() * (queries_.shape[1] + kPanel) * head_dim_ * kCopyWork;
    call_.threads.For(heads_.size(), copies, [&](int64_t h) { FillFresh(heads_[h]); });
    AttendAll();
    call_.threads.For(heads_.size(), copies, [&](int64_t h) { Append(heads_[h], heads_[h].ring); });
  }

 private:
  void Append(const Head& head, const Store& to) const {
    for (int64_t t = std::max<int64_t>(head.length - to.capacity, 0); t < head.length; ++t) {
      to.Write(head.start + t, keys_.At(head.row, t, head.number),
               values_.At(head.row, t, head.number));
    }
  }

  void FillFresh(const Head& head) const {
    const int64_t from = head.ring.Index(head.fresh.origin) * head_dim_;
    const int64_t older = head.start - head.fresh.origin;
    std::copy_n(head.ring.keys + from, kPanel * head_dim_, head.fresh.keys);
    std::copy_n(head.ring.values + from, older * head_dim_, head.fresh.values);
    Append(head, head.fresh);
  }

  int64_t Position(const Queries& tile, int q) const {
    return tile.head->start + (tile.first + q) / group_;
  }

  int64_t OldestVisible(int64_t position) const {
    return window_ < 0 ? 0 : std::max<int64_t>(position - window_, 0);
  }

  template <typename Item>
  Item* Row(const Array<Item, 5>& array, const Queries& tile, int q) const {
    const int64_t query = tile.first + q;
    return array.At(tile.head->row, query / group_, tile.head->number, query % group_);
  }

  void AttendAll() const {
    std::vector<Queries> tiles;
    int64_t blocks = 0, work = 0;
    for (const Head& head : heads_) {
      const int64_t all = head.length * group_, count = CeilDiv(all, call_.loops->float_tokens);
      for (int64_t n = 0; n < count; ++n) {
        Queries tile = {&head, n * all / count,
                        static_cast<int>((n + 1) * all / count - n * all / count)};
        tile.first_key = OldestVisible(Position(tile, 0)) / kPanel * kPanel;
        tile.end_key = Position(tile, tile.count - 1) + 1;
        tile.first_partial = blocks;
        blocks += tile.Blocks();
        work += 2 * (tile.count + kReadWork) * (tile.end_key - tile.first_key) * head_dim_;
        tiles.push_back(tile);
      }
    }

    // With too few tiles to keep the threads busy, their blocks are computed apart first.
    const int64_t size = kMostTokens * (head_dim_ + 2);
    const bool apart = static_cast<int64_t>(tiles.size()) < 2 * call_.threads.count;
    const std::unique_ptr<float[]> partials(new float[apart ? blocks * size : 0]);
    call_.threads.For(apart ? blocks : 0, work, [&](int64_t task) {
      const auto tile = std::find_if(tiles.rbegin(), tiles.rend(),
                                     [&](const Queries& one) { return one.first_partial <= task; });
      AttendBlock(*tile, Interleave(*tile).data(), task - tile->first_partial,
                  &partials[task * size]);
    });

    call_.threads.For(tiles.size(), apart ? 0 : work, [&](int64_t n) {
      const Queries& tile = tiles[n];
      const std::vector<float> queries = Interleave(tile);
      std::vector<float> total(size), own(size);
      for (int q = 0; q < tile.count; ++q) total[q * (head_dim_ + 2) + head_dim_] = kMasked;
      for (int64_t block = 0; block < tile.Blocks(); ++block) {
        float* const part = apart ? &partials[(tile.first_partial + block) * size] : own.data();
        if (!apart) AttendBlock(tile, queries.data(), block, part);
        Merge(total.data(), part, tile.count, head_dim_);
      }
      for (int q = 0; q < tile.count; ++q) {
        const float *from = &total[q * (head_dim_ + 2)], mass = from[head_dim_ + 1];
        std::transform(from, from + head_dim_, Row(y_, tile, q), [=](float v) { return v / mass; });
      }
    });
  }

  std::vector<float> Interleave(const Queries& tile) const {
    std::vector<float> packed(head_dim_ * tile.count);
    for (int q = 0; q < tile.count; ++q) {
      const float* const query = Row(queries_, tile, q);
      for (int64_t d = 0; d < head_dim_; ++d) packed[d * tile.count + q] = query[d];
    }
    return packed;
  }

  void AttendBlock(const Queries& tile, const float* queries, int64_t block, float* partial) const {
    const int64_t edge = (tile.first_key / kKeyBlock + block) * kKeyBlock;
    const int64_t begin = std::max(edge, tile.first_key),
                  end = std::min(edge + kKeyBlock, tile.end_key);
    griffin::Run keys[kKeyBlock / kPanel], values[kKeyBlock / kPanel];
    int runs = 0;
    for (int64_t at = begin; at < end; at += keys[runs++].inputs) {
      const bool is_old = at < tile.head->fresh.origin;
      const Store& store = is_old ? tile.head->ring : tile.head->fresh;
      const int64_t index = store.Index(at);
      const int64_t stop = is_old ? std::min(end, tile.head->fresh.origin) : end;
      const int64_t count = std::min(stop - at, store.capacity - index);
      keys[runs] = {store.keys + index * head_dim_, count};
      values[runs] = {store.values + index * head_dim_, count};
    }
    int first_visible[kMostTokens], last_visible[kMostTokens];
    for (int q = 0; q < tile.count; ++q) {
      first_visible[q] = OldestVisible(Position(tile, q)) - begin;
      last_visible[q] = std::min(Position(tile, q), end - 1) - begin;
    }
    const Store& ring = tile.head->ring;
    const uint16_t* const next_keys = ring.keys + ring.Index(end) * head_dim_;
    call_.loops->attend({queries, tile.count, head_dim_, keys, values, runs, next_keys,
                         first_visible, last_visible, partial});
  }

  const Call& call_;
  const int64_t window_;  // Negative for global attention.
  int64_t group_, head_dim_;
  Array<const float, 5> queries_;
  Array<const uint16_t, 4> keys_, values_;
  Array<float, 5> y_;
  std::vector<Head> heads_;
};

}  // namespace

void Attention(Call& call) { RingAttention(call).Run(); }

}  // namespace griffin

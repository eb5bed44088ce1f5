// The inner loops, written once with the compiler's vector types. Each file in targets/ includes
// them in an unnamed namespace, and then defines `Dot`. Before that it defines kLanes, and the most
// tokens in a tile: kFloatTokens and kIntegerTokens.
//
// Every output is summed in the same order, whatever the tile's shape. So a token's result does not
// depend on its neighbours in the batch.

#define GRIFFIN_INLINE inline __attribute__((always_inline))
#define GRIFFIN_UNROLL _Pragma("GCC unroll 16")

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));

template <typename Vector>
GRIFFIN_INLINE Vector Load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

GRIFFIN_INLINE Floats Select(Ints condition, Floats yes, Floats no) {
  return (Floats)((condition & (Ints)yes) | (~condition & (Ints)no));
}

// A pass over this many strips has so few tokens that memory is its limit. It reads several panels
// side by side, which is quicker than one, and prefetches just ahead of itself instead of `soon`.
constexpr int kStreamingStrips = 4;
constexpr int kStreamingLead = kLanes == 8 ? 512 : 4096;  // Bytes. Timed on Zen 3 and Zen 5.

GRIFFIN_INLINE void PrefetchAhead(const void* at) {
  __builtin_prefetch(static_cast<const char*>(at) + kStreamingLead);
}

// Calls `Loop<n>::Multiply<m>(tile, output)` over a tile's outputs, where n is its token count and
// m the number of strips, each of two vectors. Fewer tokens take more strips at once, so that
// there are always enough independent sums to keep the multipliers busy.
template <template <int> class Loop, int kMost, int kTokens = kMost, typename Tile>
void OverStrips(const Tile& tile) {
  if constexpr (kTokens > 1) {
    if (tile.tokens < kTokens) return OverStrips<Loop, kMost, kTokens - 1>(tile);
  }
  constexpr int kStrip = 2 * kLanes;
  constexpr int kStrips = kStreamingStrips * kTokens <= kMost            ? kStreamingStrips
                          : 2 * kTokens <= kMost && 2 * kStrip <= kPanel ? 2
                                                                         : 1;
  int64_t output = 0;
  if constexpr (kStrips > 1) {
    for (; output + kStrips * kStrip <= tile.y.count; output += kStrips * kStrip) {
      Loop<kTokens>::template Multiply<kStrips>(tile, output);
    }
  }
  for (; output < tile.y.count; output += kStrip) Loop<kTokens>::template Multiply<1>(tile, output);
}

// One pass's share of a tile's prefetching, in equal steps.
class Prefetcher {
 public:
  GRIFFIN_INLINE Prefetcher(const Span& soon, const Outputs& y, int64_t output, int outputs,
                            int64_t steps) {
    const float bytes_per_output = static_cast<float>(soon.bytes) / y.count;
    at_ = static_cast<const char*>(soon.start) + static_cast<int64_t>(bytes_per_output * output);
    step_ = bytes_per_output * outputs / steps + 0.99f;
  }

  GRIFFIN_INLINE void Step() {
    __builtin_prefetch(at_, 0, 2);  // Not into the first cache, which the work in hand needs.
    at_ += step_;
  }

 private:
  const char* at_;
  int64_t step_;
};

// Writes out a tile's sums, and drops any that belong to the padding.
template <int kTokens, int kVectors>
GRIFFIN_INLINE void Store(const Floats (&sums)[kTokens][kVectors], const Outputs& y,
                          int64_t output) {
  const int64_t room = y.count - output;
  if (room >= kVectors * kLanes) {
    GRIFFIN_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      float* const to = y.rows[t] + y.first + output;
      GRIFFIN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Floats sum = y.adds ? Load<Floats>(to + v * kLanes) + sums[t][v] : sums[t][v];
        std::memcpy(to + v * kLanes, &sum, sizeof sum);
      }
    }
    return;
  }
  Floats copy[kTokens][kVectors];  // Indexing the registers' own array would spill it.
  GRIFFIN_UNROLL
  for (int i = 0; i < kTokens * kVectors; ++i) {
    copy[i / kVectors][i % kVectors] = sums[i / kVectors][i % kVectors];
  }
  for (int t = 0; t < kTokens; ++t) {
    float* const to = y.rows[t] + y.first + output;
    for (int i = 0; i < room; ++i)
      to[i] = (y.adds ? to[i] : -0.0f) + copy[t][i / kLanes][i % kLanes];
  }
}

#include "bfloat16.h"
#include "packed.h"
#include "softmax.h"
// These build on those above.
#include "attention.h"
#include "exmy.h"
#include "integer.h"

constexpr InstructionSet Loops(const char* name) {
  return {name,
          kFloatTokens,
          kIntegerTokens,
          OverStrips<Bfloat16Loop, kFloatTokens>,
          MultiplyIntegers,
          OverStrips<UnpackedLoop, kFloatTokens>,
          UnpackExmy,
          RoundToken,
          Attend,
          MassAbove};
}

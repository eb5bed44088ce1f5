// The inner loops, written once with the compiler's vector types. Each file in targets/ includes
// them in an unnamed namespace, and then defines `Dot`. Before that it defines kLanes, the most
// tokens in a tile (kFloatTokens, kIntegerTokens), and kIntegerStrips, which bounds an integer
// tile's tokens times strips.
//
// Every output is summed in input order, whatever the tile's shape. So a token's result does not
// depend on its neighbours in the batch.

#define GRIFFIN_INLINE inline __attribute__((always_inline))
#define GRIFFIN_UNROLL _Pragma("GCC unroll 16")

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));

// How far ahead of its reads a loop asks for memory. Processors do not look across pages.
constexpr int kPrefetchLines = kLanes == 8 ? 16 : 64;  // Timed on Zen 3 and Zen 5.

template <typename Vector>
GRIFFIN_INLINE Vector Load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

GRIFFIN_INLINE Floats Select(Ints condition, Floats yes, Floats no) {
  return (Floats)((condition & (Ints)yes) | (~condition & (Ints)no));
}

// Calls `Loop<n>::Multiply<m>(tile, output)` over a tile's outputs, where n is its token count and
// m the number of strips, each of two vectors. Fewer tokens take more strips at once, so that
// there are always enough independent sums to keep the multipliers busy.
template <template <int> class Loop, int kMost, int kTokens = kMost, typename Tile>
void OverStrips(const Tile& tile) {
  if constexpr (kTokens > 1) {
    if (tile.tokens < kTokens) return OverStrips<Loop, kMost, kTokens - 1>(tile);
  }
  constexpr int kStrips = 4 * kTokens <= kMost ? 4 : 2 * kTokens <= kMost ? 2 : 1;
  constexpr int kStrip = 2 * kLanes;
  int64_t output = 0;
  if constexpr (kStrips > 1) {
    for (; output + kStrips * kStrip <= tile.y.count; output += kStrips * kStrip) {
      Loop<kTokens>::template Multiply<kStrips>(tile, output);
    }
  }
  for (; output < tile.y.count; output += kStrip) Loop<kTokens>::template Multiply<1>(tile, output);
}

// Copies one token's results, and drops any that belong to the padding.
template <typename Row>
GRIFFIN_INLINE void Store(const Row& row, const Outputs& y, int token, int64_t output) {
  float* const to = y.rows[token] + y.first + output;
  const size_t room = (y.count - output) * sizeof(float);
  if (room >= sizeof row) {
    std::memcpy(to, &row, sizeof row);
  } else {
    std::memcpy(to, &row, room);
  }
}

#include "bfloat16.h"
// Attention multiplies with the loop above.
#include "attention.h"
#include "quantized.h"

constexpr InstructionSet Loops(const char* name) {
  return {name,
          kFloatTokens,
          kExmyTokens,
          kIntegerTokens,
          OverStrips<Bfloat16Loop, kFloatTokens>,
          OverStrips<ExmyLoop, kExmyTokens>,
          MultiplyIntegers,
          RoundToken,
          Attend};
}

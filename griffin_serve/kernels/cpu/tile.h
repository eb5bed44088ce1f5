// The inner loops of the matrix kernel: float32 activations times bfloat16 weights.
//
// They are written once with the compiler's vector types, and compiled for each instruction set.
// Every output is summed in input order, whatever the tile's shape, so a token's result does not
// depend on its neighbours in the batch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#define GRIFFIN_INLINE inline __attribute__((always_inline))

namespace griffin {

constexpr int kPanel = 32;  // Outputs in a panel, which is laid out as [inputs][kPanel].

// A few tokens times a few neighbouring panels.
struct Tile {
  const float* x;  // [inputs][tokens]
  int tokens;
  int64_t inputs;
  const uint16_t* panels;
  int64_t outputs;       // Without the last panel's padding.
  float* const* y;       // One row a token,
  int64_t first_output;  // filled from this column on.
};

// How far ahead of its reads a tile asks for weights. Processors do not look across pages.
constexpr int kPrefetchInputs = 64;

// A strip is the 2 * kLanes neighbouring outputs whose weights for one input fill one vector.
// All the sums of kTokens tokens and kStrips strips stay in registers.
template <int kLanes, int kTokens, int kStrips>
GRIFFIN_INLINE void MultiplyStrips(const Tile& tile, int64_t output) {
  typedef float Floats __attribute__((vector_size(4 * kLanes)));
  typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
  constexpr int kStrip = 2 * kLanes;

  const uint16_t* strips[kStrips];
  for (int s = 0; s < kStrips; ++s) {
    const int64_t first = output + s * kStrip;
    strips[s] = tile.panels + first / kPanel * tile.inputs * kPanel + first % kPanel;
  }

  Floats even[kTokens][kStrips] = {}, odd[kTokens][kStrips] = {};
  for (int64_t i = 0; i < tile.inputs; ++i) {
#pragma GCC unroll 16
    for (int s = 0; s < kStrips; ++s) {
      if (s * kStrip % kPanel == 0) __builtin_prefetch(strips[s] + (i + kPrefetchInputs) * kPanel);
      Words pairs;
      std::memcpy(&pairs, strips[s] + i * kPanel, sizeof pairs);
      // A bfloat16 is the top half of a float32, so widening is one shift or one mask.
      const Floats even_weights = (Floats)(pairs << 16), odd_weights = (Floats)(pairs & 0xffff0000);
#pragma GCC unroll 16
      for (int t = 0; t < kTokens; ++t) {
        even[t][s] += even_weights * tile.x[i * kTokens + t];
        odd[t][s] += odd_weights * tile.x[i * kTokens + t];
      }
    }
  }

  Floats sums[kTokens][kStrips][2];  // Indexing the registers' own arrays would spill them.
#pragma GCC unroll 16
  for (int t = 0; t < kTokens; ++t) {
#pragma GCC unroll 16
    for (int s = 0; s < kStrips; ++s) sums[t][s][0] = even[t][s], sums[t][s][1] = odd[t][s];
  }
  const int64_t count = std::min<int64_t>(kStrips * kStrip, tile.outputs - output);
  for (int t = 0; t < kTokens; ++t) {
    float row[kStrips][kLanes][2];
    for (int s = 0; s < kStrips; ++s) {
      for (int l = 0; l < kLanes; ++l) row[s][l][0] = sums[t][s][0][l], row[s][l][1] = sums[t][s][1][l];
    }
    std::memcpy(tile.y[t] + tile.first_output + output, row, count * sizeof(float));
  }
}

// kMaxTokens is half the registers that can hold sums. Fewer tokens take more strips at once, so
// that there are always enough independent sums to keep the multipliers busy.
template <int kLanes, int kMaxTokens, int kTokens = kMaxTokens>
GRIFFIN_INLINE void MultiplyTile(const Tile& tile) {
  if constexpr (kTokens > 1) {
    if (tile.tokens < kTokens) return MultiplyTile<kLanes, kMaxTokens, kTokens - 1>(tile);
  }
  constexpr int kStrips = 4 * kTokens <= kMaxTokens ? 4 : 2 * kTokens <= kMaxTokens ? 2 : 1;
  constexpr int kStrip = 2 * kLanes;
  int64_t output = 0;
  if constexpr (kStrips > 1) {
    for (; output + kStrips * kStrip <= tile.outputs; output += kStrips * kStrip) {
      MultiplyStrips<kLanes, kTokens, kStrips>(tile, output);
    }
  }
  for (; output < tile.outputs; output += kStrip) MultiplyStrips<kLanes, kTokens, 1>(tile, output);
}

struct InstructionSet {
  const char* name;
  int max_tokens;
  void (*multiply)(const Tile&);
};

#if defined(__x86_64__)
__attribute__((target("avx512f,fma"))) inline void MultiplyAvx512(const Tile& tile) {
  MultiplyTile<16, 12>(tile);
}
__attribute__((target("avx2,fma"))) inline void MultiplyAvx2(const Tile& tile) {
  MultiplyTile<8, 6>(tile);
}
#endif

// What this processor can run, best first.
inline const std::vector<InstructionSet>& InstructionSets() {
  static const std::vector<InstructionSet> sets = [] {
    std::vector<InstructionSet> found;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f")) found.push_back({"avx512", 12, MultiplyAvx512});
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back({"avx2", 6, MultiplyAvx2});
    }
    found.push_back({"sse2", 4, MultiplyTile<4, 4>});
#elif defined(__aarch64__)
    found.push_back({"neon", 12, MultiplyTile<4, 12>});
#else
    found.push_back({"portable", 4, MultiplyTile<4, 4>});
#endif
    return found;
  }();
  return sets;
}

}  // namespace griffin

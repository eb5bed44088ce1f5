// The units of work that an inner loop does, and the table of one instruction set's loops.
// The kernels cut a call into these tiles. loops/ computes them, compiled once for each target.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

namespace griffin {

constexpr int kPanel = 32;         // Outputs in a panel: one cache line of bfloat16 for each input.
constexpr int kGroup = 32;         // Inputs that share a scale in a quantised matrix.
constexpr int kKeyBlock = 256;     // Positions that attention scores at a time.
constexpr int kMostTokens = 12;    // In a tile, on any instruction set.
constexpr float kMasked = -1e30f;  // Finite, so that a block with no visible key gives no NaN.

// Where a tile's products go.
struct Outputs {
  float* const* rows;  // One for each token,
  int64_t first;       // filled from this column on,
  int64_t count;       // without the last panel's padding.
  bool adds = false;   // To what is there.
};

// Memory that is wanted next. A loop prefetches it evenly, so that reading overlaps arithmetic.
struct Span {
  const void* start;
  int64_t bytes;
};

// Consecutive inputs of a bfloat16 matrix.
struct Run {
  const uint16_t* weights;
  int64_t inputs;
};

// A few float32 tokens times a few neighbouring panels of bfloat16.
struct FloatTile {
  const float* x;  // [inputs][tokens]
  int tokens;
  const Run* runs;  // A matrix is one run. A ring that has wrapped is more.
  int run_count;
  int64_t input_stride, panel_stride;
  Outputs y;
  Span soon;
};

// One token's group of inputs, rounded to int8.
struct RoundedGroup {
  int32_t quads[kGroup / 4];
  float scale;
  int32_t correction;  // Takes the codes' offset out of a dot product.
};

// Neighbouring panels of a quantised matrix, or a part of one. formats.py has the layout.
struct Packed {
  const uint32_t* codes;   // [panels][groups][bits][kPanel]
  const uint16_t* scales;  // [panels][groups][kPanel]
  int64_t groups;
  int bits, exponent_bits;
};

// A few rounded tokens times a few neighbouring panels of integers.
struct IntegerTile {
  const RoundedGroup* x;  // [groups][tokens]
  int tokens;
  Packed weights;
  Outputs y;
  Span soon;
};

// A few float32 tokens times a part of one panel, which has been unpacked into the cache.
struct UnpackedTile {
  const float* x;  // [inputs][tokens]
  int tokens;
  const float* weights;  // [inputs][kPanel]
  int64_t inputs;
  Outputs y;
  Span soon;
};

// A few queries, and the keys and values of at most kKeyBlock consecutive positions.
struct AttentionTile {
  const float* queries;  // [head_dim][count]
  int count;
  int64_t head_dim;
  const Run *keys, *values;  // Each run starts a panel, and `inputs` counts its positions.
  int run_count;
  const uint16_t* next_keys;                // Of the block after this one.
  const int *first_visible, *last_visible;  // For each query, as offsets into the block.
  float* partial;  // [count][head_dim + 2]: the weighted values, the peak score and the mass.
};

struct InstructionSet {
  const char* name;
  int float_tokens, integer_tokens;  // The most in a tile.
  void (*multiply_bfloat16)(const FloatTile&);
  void (*multiply_integers)(const IntegerTile&);
  void (*multiply_unpacked)(const UnpackedTile&);
  void (*unpack_exmy)(const Packed&, float* to);
  // Writes one token's groups, `stride` apart, for weights of this many bits.
  void (*round_token)(const float* x, int64_t inputs, int bits, RoundedGroup* to, int stride);
  void (*attend)(const AttentionTile&);
  float (*mass_above)(const float* logits, int64_t count, float floor, float peak,
                      float temperature);
};

// What this processor can run, best first.
const std::vector<InstructionSet>& InstructionSets();

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace griffin

// Tokens rounded to int8, times integer weights, which are unpacked in registers.

// A target's way to multiply four unsigned codes in each lane by four signed bytes:
//   Words Prepare(Words codes)                 once for all of a tile's tokens
//   Ints Start(int32_t correction)             the sums at the start of a group
//   Ints Add(Ints, Words prepared, const RoundedGroup&, int quad)
//   Ints Finish(Ints, int32_t correction)      the group's dot products
template <int kBits>
struct Dot;

struct DotDefaults {
  static GRIFFIN_INLINE Words Prepare(Words codes) { return codes; }
  static GRIFFIN_INLINE Ints Start(int32_t correction) { return Ints{} + correction; }
  static GRIFFIN_INLINE Ints Finish(Ints sums, int32_t) { return sums; }
};

template <int kBits, int kTokens>
struct IntegerProduct {
  template <int kStrips>
  static void Multiply(const IntegerTile& tile, int64_t output) {
    constexpr int kVectors = 2 * kStrips, kQuads = kGroup / 4;
    constexpr bool kStreams = kStrips == kStreamingStrips;
    // A step for each cache line that a group's codes fill.
    constexpr int kSteps = kStreams ? 0 : kBits * kVectors * kLanes / 16;
    const int64_t groups = tile.weights.groups;
    Prefetcher soon(tile.soon, tile.y, output, kVectors * kLanes, groups * std::max(kSteps, 1));
    Column columns[kVectors];
    for (int v = 0; v < kVectors; ++v) columns[v] = Column::At(tile.weights, output + v * kLanes);
    Floats sums[kTokens][kVectors] = {};
    const RoundedGroup* x = tile.x;

    for (int64_t group = 0; group < groups; ++group, x += kTokens) {
      Ints dots[kTokens][kVectors];
      GRIFFIN_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        GRIFFIN_UNROLL
        for (int v = 0; v < kVectors; ++v) dots[t][v] = Dot<kBits>::Start(x[t].correction);
      }
      GRIFFIN_UNROLL
      for (int q = 0; q < kQuads; ++q) {
        GRIFFIN_UNROLL
        for (int step = q * kSteps / kQuads; step < (q + 1) * kSteps / kQuads; ++step) soon.Step();
        Words codes[kVectors];
        GRIFFIN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          if (kStreams && q * kBits % 8 == 0 && v * kLanes % 16 == 0) {
            PrefetchAhead(columns[v].codes + q * kBits / 8 * kPanel);
          }
          codes[v] = Dot<kBits>::Prepare(columns[v].Quad(0, kBits, q));
        }
        GRIFFIN_UNROLL
        for (int t = 0; t < kTokens; ++t) {
          GRIFFIN_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            dots[t][v] = Dot<kBits>::Add(dots[t][v], codes[v], x[t], q);
          }
        }
      }
      GRIFFIN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Floats scales = columns[v].Finish(kBits);
        GRIFFIN_UNROLL
        for (int t = 0; t < kTokens; ++t) {
          const Ints dot = Dot<kBits>::Finish(dots[t][v], x[t].correction);
          sums[t][v] += __builtin_convertvector(dot, Floats) * (scales * x[t].scale);
        }
      }
    }
    Store(sums, tile.y, output);
  }
};

template <int kTokens>
using Int8Loop = IntegerProduct<8, kTokens>;
template <int kTokens>
using Int4Loop = IntegerProduct<4, kTokens>;

void MultiplyIntegers(const IntegerTile& tile) {
  if (tile.weights.bits == 8) return OverStrips<Int8Loop, kIntegerTokens>(tile);
  OverStrips<Int4Loop, kIntegerTokens>(tile);
}

// Compared as bits, a NaN is the largest, and so is passed on.
GRIFFIN_INLINE int32_t Magnitude(float value) { return Load<int32_t>(&value) & 0x7fffffff; }

// Each group has a scale of its own, so an outlier costs only its 31 neighbours their precision.
//
// For 8-bit weights the scale also holds each even input plus the next within 127, or 128 once
// rounded. Then a pair's products with codes up to 255 fit the 16 bits in which AVX2 adds them.
// That costs about a third of a bit. Every target does it, so that all give the same results.
template <int kBits>
GRIFFIN_INLINE float Largest(const float* values) {
  int32_t largest = 0;
#pragma GCC unroll 1
  for (int i = 0; i < kGroup; i += 2) {
    const int32_t even = Magnitude(values[i]), odd = Magnitude(values[i + 1]);
    const int32_t pair = kBits == 8 ? Magnitude(values[i] + values[i + 1]) : 0;
    largest = std::max(largest, std::max(std::max(even, odd), pair));
  }
  return Load<float>(&largest);
}

template <int kBits>
GRIFFIN_INLINE void RoundGroup(const float* values, float largest, RoundedGroup& to) {
  const float factor = largest > 1e-30f ? 127 / largest : 0;
  int8_t rounded[kGroup];
  int32_t sum = 0;
#pragma GCC unroll 1
  for (int i = 0; i < kGroup; ++i) {
    const float shifted = values[i] * factor + 0x1.8p23f;  // The low bits hold the integer.
    sum += rounded[i] = static_cast<int8_t>(Load<int32_t>(&shifted));
  }
  std::memcpy(to.quads, rounded, sizeof rounded);
  to.scale = largest / 127;
  to.correction = -sum * (1 << (kBits - 1));
}

// In two loops, because a processor overlaps short chains of work better than one long chain.
template <int kBits>
void RoundGroups(const float* x, int64_t groups, RoundedGroup* to, int stride) {
  for (int64_t g = 0; g < groups; ++g) to[g * stride].scale = Largest<kBits>(x + g * kGroup);
  for (int64_t g = 0; g < groups; ++g) {
    RoundGroup<kBits>(x + g * kGroup, to[g * stride].scale, to[g * stride]);
  }
}

void RoundToken(const float* x, int64_t inputs, int bits, RoundedGroup* to, int stride) {
  const auto round = bits == 8 ? RoundGroups<8> : RoundGroups<4>;
  const int64_t whole = inputs / kGroup;
  round(x, whole, to, stride);
  if (inputs % kGroup) {
    float rest[kGroup] = {};
    std::copy(x + whole * kGroup, x + inputs, rest);
    round(rest, 1, to + whole * stride, stride);
  }
}

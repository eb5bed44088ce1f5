// Products with quantised weights, which are unpacked in registers. formats.py has the layout.

// A target's way to multiply four unsigned codes in each lane by four signed bytes:
//   void Adapt(RoundedGroup&)                  once, after the rounding
//   Words Prepare(Words codes)                 once for all of a tile's tokens
//   Ints Start(int32_t correction)             the sums at the start of a group
//   Ints Add(Ints, Words prepared, const RoundedGroup&, int quad)
//   Ints Finish(Ints, int32_t correction)      the group's dot products
template <int kBits>
struct Dot;

struct DotDefaults {
  static GRIFFIN_INLINE void Adapt(RoundedGroup&) {}
  static GRIFFIN_INLINE Words Prepare(Words codes) { return codes; }
  static GRIFFIN_INLINE Ints Start(int32_t correction) { return Ints{} + correction; }
  static GRIFFIN_INLINE Ints Finish(Ints sums, int32_t) { return sums; }
};

GRIFFIN_INLINE Words Widen(Halves halves) {
#ifdef __x86_64__
  if constexpr (kLanes > 4) {  // GCC would take four instructions.
    Words words;
    asm("vpmovzxwd %1, %0" : "=v"(words) : "vm"(halves));
    return words;
  }
#endif
  return __builtin_convertvector(halves, Words);
}

// Where a vector of outputs finds its codes and scales for one group.
struct Column {
  const uint32_t* codes;
  const uint16_t* scales;

  static GRIFFIN_INLINE Column At(const PackedTile& tile, int64_t output) {
    const int64_t group = output / kPanel * tile.groups, lane = output % kPanel;
    return {tile.codes + group * tile.bits * kPanel + lane, tile.scales + group * kPanel + lane};
  }

  // One plane's share of the codes of inputs 4q to 4q + 3, a byte each.
  GRIFFIN_INLINE Words Quad(int first_word, int width, int q) const {
    const Words word = Load<Words>(codes + (first_word + q * width / 8) * kPanel);
    return width == 8 ? word : (word >> (q * width % 8)) & (0x01010101u * ((1 << width) - 1));
  }

  GRIFFIN_INLINE void Prefetch(int word) const {
    __builtin_prefetch(codes + word * kPanel + kPrefetchLines * 16);
  }

  // Reads the group's scales, and moves on to the next group.
  GRIFFIN_INLINE Floats Finish(int bits) {
    __builtin_prefetch(scales + 16 * kPanel);
    const Words wide = Widen(Load<Halves>(scales));
    codes += bits * kPanel, scales += kPanel;
    return (Floats)(wide << 16);
  }
};

template <int kBits, int kTokens>
struct IntegerProduct {
  template <int kStrips>
  static void Multiply(const PackedTile& tile, int64_t output) {
    constexpr int kVectors = 2 * kStrips;
    Column columns[kVectors];
    for (int v = 0; v < kVectors; ++v) columns[v] = Column::At(tile, output + v * kLanes);
    Floats sums[kTokens][kVectors] = {};
    const auto* x = static_cast<const RoundedGroup*>(tile.x);

    for (int64_t group = 0; group < tile.groups; ++group, x += kTokens) {
      Ints dots[kTokens][kVectors];
      GRIFFIN_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        GRIFFIN_UNROLL
        for (int v = 0; v < kVectors; ++v) dots[t][v] = Dot<kBits>::Start(x[t].correction);
      }
      GRIFFIN_UNROLL
      for (int q = 0; q < kGroup / 4; ++q) {
        Words codes[kVectors];
        GRIFFIN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          if (q * kBits % 8 == 0 && v * kLanes % 16 == 0) columns[v].Prefetch(q * kBits / 8);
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

    GRIFFIN_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      Floats row[kVectors];  // Storing the registers' own array would spill it.
      GRIFFIN_UNROLL
      for (int v = 0; v < kVectors; ++v) row[v] = sums[t][v];
      Store(row, tile.y, t, output);
    }
  }
};

template <int kTokens>
using Int8Loop = IntegerProduct<8, kTokens>;
template <int kTokens>
using Int4Loop = IntegerProduct<4, kTokens>;

void MultiplyIntegers(const PackedTile& tile) {
  if (tile.bits == 8) return OverStrips<Int8Loop, kIntegerStrips, kIntegerTokens>(tile);
  OverStrips<Int4Loop, kIntegerStrips, kIntegerTokens>(tile);
}

// Each group has a scale of its own, so an outlier costs only its 31 neighbours their precision.
template <int kBits>
void RoundGroups(const float* x, int64_t inputs, RoundedGroup* to, int stride) {
  for (int64_t first = 0; first < inputs; first += kGroup, to += stride) {
    float values[kGroup] = {};
    if (inputs - first >= kGroup) {
      std::memcpy(values, x + first, sizeof values);
    } else {
      std::memcpy(values, x + first, (inputs - first) * sizeof(float));
    }
    int32_t largest_bits = 0;  // Compared as bits, a NaN is the largest, and so is passed on.
#pragma GCC unroll 1
    for (int i = 0; i < kGroup; ++i) {
      const int32_t magnitude = Load<int32_t>(values + i) & 0x7fffffff;
      largest_bits = magnitude > largest_bits ? magnitude : largest_bits;
    }
    const float largest = Load<float>(&largest_bits);
    const float factor = largest > 1e-30f ? 127 / largest : 0;
    int8_t rounded[kGroup];
    int32_t sum = 0;
#pragma GCC unroll 1
    for (int i = 0; i < kGroup; ++i) {
      const float shifted = values[i] * factor + 0x1.8p23f;  // The low bits hold the integer.
      sum += rounded[i] = static_cast<int8_t>(Load<int32_t>(&shifted));
    }
    std::memcpy(to->quads, rounded, sizeof rounded);
    to->scale = largest / 127;
    to->correction = -sum * (1 << (kBits - 1));
    Dot<kBits>::Adapt(*to);
  }
}

void RoundToken(const float* x, int64_t inputs, int bits, RoundedGroup* to, int stride) {
  (bits == 8 ? RoundGroups<8> : RoundGroups<4>)(x, inputs, to, stride);
}

// An eXmY code becomes a float32 by moving its fields into place, with no table.
template <int kTokens>
struct ExmyLoop {
  template <int kStrips>
  static void Multiply(const PackedTile& tile, int64_t output) {
    constexpr int kVectors = 2 * kStrips;
    const int bits = tile.bits, exponent_bits = tile.exponent_bits;
    const uint32_t magnitude_mask = ((1u << (bits - 1)) - 1) << (24 + exponent_bits - bits);
    // The top exponent is 2^0. `bias` is also the bits of the lowest power, the subnormals' unit.
    const uint32_t bias = (128u - (1 << exponent_bits)) << 23;
    const float unit = Load<float>(&bias);
    Column columns[kVectors];
    for (int v = 0; v < kVectors; ++v) columns[v] = Column::At(tile, output + v * kLanes);
    Floats sums[kTokens][kVectors] = {};
    const auto* x = static_cast<const float*>(tile.x);

    for (int64_t group = 0; group < tile.groups; ++group) {
      Words quads[kVectors][kGroup / 4] = {}, scales[kVectors];
      for (int v = 0; v < kVectors; ++v) {
        for (int word = 0; word < bits; ++word) columns[v].Prefetch(word);
        GRIFFIN_UNROLL
        for (int plane = 3; plane >= 0; --plane) {
          if (!(bits >> plane & 1)) continue;
          const int before = bits >> (plane + 1) << (plane + 1);  // The wider planes' bits.
          GRIFFIN_UNROLL
          for (int q = 0; q < kGroup / 4; ++q) {
            quads[v][q] |= columns[v].Quad(before, 1 << plane, q) << before;
          }
        }
        scales[v] = (Words)columns[v].Finish(bits);
      }
#pragma GCC unroll 1
      for (int i = 0; i < kGroup; ++i, x += kTokens) {
        const Words to_top = Words{} + (32 - i % 4 * 8 - bits);
        GRIFFIN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Words code = quads[v][i / 4] << to_top;
          const Floats normal = (Floats)((code >> (8 - exponent_bits) & magnitude_mask) + bias);
          const Floats subnormal = (normal - unit) * 2;  // It is the smaller just where it applies.
          const Floats magnitude = Select(subnormal < normal, subnormal, normal);
          const Floats weights = magnitude * (Floats)(scales[v] ^ (code & 0x80000000));
          GRIFFIN_UNROLL
          for (int t = 0; t < kTokens; ++t) sums[t][v] += weights * x[t];
        }
      }
    }

    GRIFFIN_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      Floats row[kVectors];
      GRIFFIN_UNROLL
      for (int v = 0; v < kVectors; ++v) row[v] = sums[t][v];
      Store(row, tile.y, t, output);
    }
  }
};

constexpr int kExmyTokens = kFloatTokens * 2 / 3;  // Unpacking needs registers too.

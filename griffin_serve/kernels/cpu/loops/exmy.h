// eXmY weights are unpacked a block at a time, into the cache, once for all of a task's tokens.

// A code becomes a float32 by moving its fields into place, with no table.
template <int kBits>
void UnpackCodes(const Packed& weights, float* to) {
  const int exponent_bits = weights.exponent_bits;
  const uint32_t magnitude_mask = ((1u << (kBits - 1)) - 1) << (24 + exponent_bits - kBits);
  const Words to_place = Words{} + (8 - exponent_bits);
  // The top exponent is 2^0. `bias` is also the bits of the lowest power, the subnormals' unit.
  const uint32_t bias = (128u - (1 << exponent_bits)) << 23;
  const float twice_unit = 2 * Load<float>(&bias);

  for (int output = 0; output < kPanel; output += kLanes) {
    Column next = Column::At(weights, output);
    for (int64_t group = 0; group < weights.groups; ++group) {
      const Column column = next;
      const Words scales = (Words)next.Finish(kBits);
      GRIFFIN_UNROLL
      for (int q = 0; q < kGroup / 4; ++q) {
        Words quad = {};
        GRIFFIN_UNROLL
        for (int width = 8; width > 0; width /= 2) {
          const int before = kBits & -2 * width;  // The wider planes' bits.
          if (kBits & width) quad |= column.Quad(before, width, q) << before;
        }
        GRIFFIN_UNROLL
        for (int byte = 0; byte < 4; ++byte) {
          const Words code = quad << (32 - 8 * byte - kBits);
          const Floats normal = (Floats)((code >> to_place & magnitude_mask) + bias);
          const Floats subnormal = normal * 2 - twice_unit;  // The smaller just where it applies.
          const Floats magnitude = subnormal < normal ? subnormal : normal;
          const Floats values = magnitude * (Floats)(scales ^ (code & 0x80000000));
          std::memcpy(to + (group * kGroup + 4 * q + byte) * kPanel + output, &values,
                      sizeof values);
        }
      }
    }
  }
}

void UnpackExmy(const Packed& weights, float* to) {
  constexpr decltype(&UnpackExmy) kByBits[] = {UnpackCodes<3>, UnpackCodes<4>, UnpackCodes<5>,
                                               UnpackCodes<6>, UnpackCodes<7>, UnpackCodes<8>};
  kByBits[weights.bits - 3](weights, to);
}

template <int kTokens>
struct UnpackedLoop {
  template <int kStrips>
  static void Multiply(const UnpackedTile& tile, int64_t output) {
    constexpr int kVectors = 2 * kStrips;
    Prefetcher soon(tile.soon, tile.y, output, kVectors * kLanes, tile.inputs);
    Floats sums[kTokens][kVectors] = {};
    const float *x = tile.x, *weights = tile.weights + output;
    for (int64_t i = 0; i < tile.inputs; ++i, x += kTokens, weights += kPanel) {
      soon.Step();
      GRIFFIN_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        GRIFFIN_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[t][v] += Load<Floats>(weights + v * kLanes) * x[t];
      }
    }
    Store(sums, tile.y, output);
  }
};

// float32 tokens times bfloat16 weights, which are widened in registers.

// The first or the second half of both vectors' lanes, in turn.
template <int kHalf, size_t... kLane>
GRIFFIN_INLINE Floats Interleave(Floats a, Floats b, std::index_sequence<kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Ints{(kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...});
#endif
}

// x[input][token] if kTokenStride is 0, else x[token][input] with rows that far apart. Attention's
// products are too short and strided to stream.
template <int kTokens, int kTokenStride, bool kMayStream>
struct Bfloat16Product {
  // One load holds a strip's weights for one input. All the sums stay in registers.
  template <int kStrips>
  static void Multiply(const FloatTile& tile, int64_t output) {
    Floats even[kTokens][kStrips] = {}, odd[kTokens][kStrips] = {};
    const float* x = tile.x;
    const int64_t stride = tile.input_stride;
    constexpr int kOutputs = kStrips * 2 * kLanes;
    Prefetcher soon(tile.soon, tile.y, output, kOutputs,
                    tile.runs->inputs * CeilDiv(kOutputs, kPanel));
    for (const Run* run = tile.runs; run < tile.runs + tile.run_count; ++run) {
      const uint16_t* start = run->weights + output / kPanel * tile.panel_stride + output % kPanel;
      for (int64_t i = 0; i < run->inputs; ++i, start += stride) {
        GRIFFIN_UNROLL
        for (int s = 0; s < kStrips; ++s) {
          const int first = s * 2 * kLanes;
          const uint16_t* weights = start + first / kPanel * tile.panel_stride + first % kPanel;
          if (first % kPanel == 0) {
            kMayStream&& kStrips == kStreamingStrips ? PrefetchAhead(weights) : soon.Step();
          }
          // A bfloat16 is the top half of a float32, so widening is one shift or one mask.
          const Words pairs = Load<Words>(weights);
          const Floats evens = (Floats)(pairs << 16), odds = (Floats)(pairs & 0xffff0000);
          GRIFFIN_UNROLL
          for (int t = 0; t < kTokens; ++t) {
            even[t][s] += evens * x[kTokenStride ? t * kTokenStride : t];
            odd[t][s] += odds * x[kTokenStride ? t * kTokenStride : t];
          }
        }
        x += kTokenStride ? 1 : kTokens;
      }
    }

    constexpr std::make_index_sequence<kLanes> kEachLane;
    Floats sums[kTokens][2 * kStrips];
    GRIFFIN_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      GRIFFIN_UNROLL
      for (int s = 0; s < kStrips; ++s) {
        sums[t][2 * s] = Interleave<0>(even[t][s], odd[t][s], kEachLane);
        sums[t][2 * s + 1] = Interleave<1>(even[t][s], odd[t][s], kEachLane);
      }
    }
    Store(sums, tile.y, output);
  }
};

template <int kTokens>
using Bfloat16Loop = Bfloat16Product<kTokens, 0, true>;

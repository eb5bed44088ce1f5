// float32 tokens times bfloat16 weights, which are widened in registers.

// x[input][token] if kTokenStride is 0, else x[token][input] with rows that far apart. Attention's
// products are short and strided, so they prefetch the next product's weights and not their own.
template <int kTokens, int kTokenStride, bool kPrefetchesNext>
struct Bfloat16Product {
  // One load holds a strip's weights for one input. All the sums stay in registers.
  template <int kStrips>
  static void Multiply(const FloatTile& tile, int64_t output) {
    Floats even[kTokens][kStrips] = {}, odd[kTokens][kStrips] = {};
    const float* x = tile.x;
    const int64_t stride = tile.input_stride;
    const uint16_t* next = kPrefetchesNext ? tile.next + output * tile.runs->inputs : nullptr;
    for (const Run* run = tile.runs; run < tile.runs + tile.run_count; ++run) {
      const uint16_t* strips[kStrips];
      for (int s = 0; s < kStrips; ++s) {
        const int64_t first = output + s * 2 * kLanes;
        strips[s] = run->weights + first / kPanel * tile.panel_stride + first % kPanel;
      }
      for (int64_t i = 0; i < run->inputs; ++i, x += kTokenStride ? 1 : kTokens) {
        GRIFFIN_UNROLL
        for (int s = 0; s < kStrips; ++s) {
          const uint16_t* weights = strips[s] + i * stride;
          if (s * 2 * kLanes % kPanel == 0) {
            __builtin_prefetch(kPrefetchesNext ? next : weights + kPrefetchLines * stride);
          }
          if (kPrefetchesNext) next += 2 * kLanes;
          // A bfloat16 is the top half of a float32, so widening is one shift or one mask.
          const Words pairs = Load<Words>(weights);
          const Floats evens = (Floats)(pairs << 16), odds = (Floats)(pairs & 0xffff0000);
          GRIFFIN_UNROLL
          for (int t = 0; t < kTokens; ++t) {
            even[t][s] += evens * x[kTokenStride ? t * kTokenStride : t];
            odd[t][s] += odds * x[kTokenStride ? t * kTokenStride : t];
          }
        }
      }
    }

    Floats sums[kTokens][kStrips][2];  // Indexing the registers' own arrays would spill them.
    GRIFFIN_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      GRIFFIN_UNROLL
      for (int s = 0; s < kStrips; ++s) sums[t][s][0] = even[t][s], sums[t][s][1] = odd[t][s];
    }
    for (int t = 0; t < kTokens; ++t) {
      float row[kStrips][kLanes][2];
      for (int s = 0; s < kStrips; ++s) {
        for (int l = 0; l < kLanes; ++l) {
          row[s][l][0] = sums[t][s][0][l];
          row[s][l][1] = sums[t][s][1][l];
        }
      }
      Store(row, tile.y, t, output);
    }
  }
};

template <int kTokens>
using Bfloat16Loop = Bfloat16Product<kTokens, 0, false>;

// One block of attention: two bfloat16 products with a softmax between them. The keys lie in
// panels, so that scoring them is an ordinary matrix product with no sums across lanes.

template <int kTokens>
using KeyLoop = Bfloat16Product<kTokens, 0, false>;
template <int kTokens>
using ValueLoop = Bfloat16Product<kTokens, kKeyBlock, false>;

// e to the power x, for x <= 0, within 2 units in the last place. It is 2^n e^r with |r| < 0.35.
GRIFFIN_INLINE Floats Exp(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  x = Select(x < -87.0f, Floats{} - 87.0f, x);
  const Floats shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;  // log 2, in two parts.
  Floats series = r * (1.0f / 720) + 1.0f / 120;
  series = (((series * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r + 1.0f;
  return (series * r + 1.0f) * (Floats)(((Words)shifted + 127) << 23);
}

// Turns the visible scores into weights in place, and the others into zeros.
GRIFFIN_INLINE void Softmax(float* scores, int count, int first, int last, float& peak,
                            float& mass) {
  Ints lanes;
  for (int l = 0; l < kLanes; ++l) lanes[l] = l;
  Floats peaks = Floats{} + kMasked, masses = {};
  for (int k = 0; k < count; k += kLanes) {
    const Floats some = Load<Floats>(scores + k);
    peaks = Select((lanes + k >= first) & (lanes + k <= last) & (some > peaks), some, peaks);
  }
  float highest = kMasked, sum = 0;
  for (int l = 0; l < kLanes; ++l) highest = peaks[l] > highest ? peaks[l] : highest;
  for (int k = 0; k < count; k += kLanes) {
    const Ints visible = (lanes + k >= first) & (lanes + k <= last);
    const Floats weights = Select(visible, Exp(Load<Floats>(scores + k) - highest), Floats{});
    std::memcpy(scores + k, &weights, sizeof weights);
    masses += weights;
  }
  for (int l = 0; l < kLanes; ++l) sum += masses[l];
  peak = highest, mass = sum;
}

void Attend(const AttentionTile& tile) {
  alignas(64) float scores[kFloatTokens][kKeyBlock];
  float *score_rows[kFloatTokens], *partial_rows[kFloatTokens];
  for (int q = 0; q < tile.count; ++q) {
    score_rows[q] = scores[q];
    partial_rows[q] = tile.partial + q * (tile.head_dim + 2);
  }

  int positions = 0;
  for (const Run* run = tile.keys; run < tile.keys + tile.run_count; ++run) {
    const Run panels = {run->weights, tile.head_dim};
    const Outputs to = {score_rows, positions, CeilDiv(run->inputs, kPanel) * kPanel};
    const Span values = {tile.values[run - tile.keys].weights, 2 * to.count * tile.head_dim};
    OverStrips<KeyLoop, kFloatTokens>(FloatTile{tile.queries, tile.count, &panels, 1, kPanel,
                                                tile.head_dim * kPanel, to, values});
    positions += run->inputs;
  }
  for (int q = 0; q < tile.count; ++q) {
    float* const summary = partial_rows[q] + tile.head_dim;
    Softmax(scores[q], positions, tile.first_visible[q], tile.last_visible[q], summary[0],
            summary[1]);
  }
  const Outputs to = {partial_rows, 0, tile.head_dim};
  const Span next_keys = {tile.next_keys, 2 * tile.values->inputs * tile.head_dim};
  OverStrips<ValueLoop, kFloatTokens>(FloatTile{scores[0], tile.count, tile.values, tile.run_count,
                                                tile.head_dim, kPanel, to, next_keys});
}

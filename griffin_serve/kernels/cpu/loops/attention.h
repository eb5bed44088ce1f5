// One block of attention: two bfloat16 products with a softmax between them. The keys lie in
// panels, so that scoring them is an ordinary matrix product with no sums across lanes.

template <int kTokens>
using KeyLoop = Bfloat16Product<kTokens, 0, false>;
template <int kTokens>
using ValueLoop = Bfloat16Product<kTokens, kKeyBlock, false>;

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

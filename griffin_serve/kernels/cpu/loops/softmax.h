// Exponentials of scores, for attention and for the sampler.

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

float MassAbove(const float* logits, int64_t count, float floor, float peak, float temperature) {
  const float sharpness = 1 / temperature;
  Floats masses = {};
  for (int64_t i = 0; i < count; i += kLanes) {
    Floats some = Floats{} + floor;  // So lanes past the end weigh nothing.
    if (i + kLanes <= count) {
      some = Load<Floats>(logits + i);
    } else {
      for (int l = 0; i + l < count; ++l) some[l] = logits[i + l];
    }
    masses += Select(some > floor, Exp((some - peak) * sharpness), Floats{});
  }
  float mass = 0;
  for (int l = 0; l < kLanes; ++l) mass += masses[l];
  return mass;
}

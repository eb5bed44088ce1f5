// Compares each size of tile with a plain loop, and prints the instruction sets that passed.
// The values are small integers, so every sum is exact.

#include <cstdio>

#include "tile.h"

using namespace griffin;

bool Matches(const InstructionSet& set, int tokens, int inputs, int outputs) {
  const auto weight = [](int output, int input) { return float((output * 7 + input * 3) % 11 - 5); };
  std::vector<uint16_t> panels((outputs + kPanel - 1) / kPanel * kPanel * inputs);
  for (int o = 0; o < outputs; ++o) {
    for (int i = 0; i < inputs; ++i) {
      const float value = weight(o, i);
      uint32_t bits;
      std::memcpy(&bits, &value, sizeof bits);
      panels[(o / kPanel * inputs + i) * kPanel + o % kPanel] = bits >> 16;
    }
  }
  std::vector<float> x(inputs * tokens), y(tokens * outputs);
  for (size_t n = 0; n < x.size(); ++n) x[n] = float(n * 5 % 13) - 6;
  std::vector<float*> rows;
  for (int t = 0; t < tokens; ++t) rows.push_back(&y[t * outputs]);

  set.multiply({x.data(), tokens, inputs, panels.data(), outputs, rows.data(), 0});

  for (int t = 0; t < tokens; ++t) {
    for (int o = 0; o < outputs; ++o) {
      float expected = 0;
      for (int i = 0; i < inputs; ++i) expected += x[i * tokens + t] * weight(o, i);
      if (rows[t][o] != expected) return false;
    }
  }
  return true;
}

int main() {
  for (const auto& set : InstructionSets()) {
    for (int tokens = 1; tokens <= set.max_tokens; ++tokens) {
      for (int outputs : {1, 31, 32, 77, 128}) {
        if (!Matches(set, tokens, 37, outputs)) return 1;
      }
    }
    std::puts(set.name);
  }
}

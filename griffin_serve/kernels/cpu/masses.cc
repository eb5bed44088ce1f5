// Sums each block of logits as probabilities, in one pass. masses.py describes the arrays.

#include "call.h"

namespace griffin {

void Masses(Call& call) {
  const auto logits = call.inputs.Next<const float, 3>();
  const int64_t rows = logits.shape[0], blocks = logits.shape[1], size = logits.shape[2];
  const auto floors = call.inputs.Next<const float, 1>({rows});
  const auto peaks = call.inputs.Next<const float, 1>({rows});
  const auto temperatures = call.inputs.Next<const float, 1>({rows});
  const auto masses = call.outputs.Next<float, 2>({rows, blocks});
  call.threads.For(rows, rows * blocks * size * kExpWork, [&](int64_t row) {
    for (int64_t block = 0; block < blocks; ++block) {
      *masses.At(row, block) = call.loops->mass_above(logits.At(row, block), size, *floors.At(row),
                                                      *peaks.At(row), *temperatures.At(row));
    }
  });
}

}  // namespace griffin

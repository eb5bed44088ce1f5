// The XLA handler of the matrix kernel: it cuts a product into tiles and shares them among threads.
// matmul_cpu.py describes the arguments.

#include <string_view>

#include "parallel.h"
#include "tile.h"
#include "xla/ffi/api/ffi.h"

namespace griffin {
namespace {

namespace ffi = xla::ffi;

constexpr int64_t kTaskOutputs = 4 * kPanel;
// A task's tokens all reuse its weights from the cache. More would push the activations out.
constexpr int64_t kTaskTiles = 8;
// Waking a thread takes about as long as this many multiply-adds, or copies of a float.
constexpr int64_t kMultipliesPerThread = 1 << 20;
constexpr int64_t kCopiesPerThread = 1 << 16;
// Reading a weight from memory takes about as long as multiplying this many tokens by it.
constexpr int64_t kTokensPerRead = 4;

int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

ffi::Error PanelMatmul(ffi::ThreadPool pool, ffi::BufferR2<ffi::F32> x,
                       ffi::BufferR4<ffi::U16> weight, ffi::BufferR1<ffi::PRED> live,
                       ffi::ResultBufferR2<ffi::F32> y, ffi::ResultBufferR2<ffi::F32> scratch,
                       std::string_view instruction_set) {
  const auto& sets = InstructionSets();
  const auto set = std::find_if(sets.begin(), sets.end(),
                                [&](const auto& s) { return s.name == instruction_set; });
  if (set == sets.end()) return ffi::Error::InvalidArgument("unsupported instruction set");

  const int64_t rows = x.dimensions()[0], x_width = x.dimensions()[1], y_width = y->dimensions()[1];
  const int64_t blocks = weight.dimensions()[0], panels = weight.dimensions()[1];
  const int64_t inputs = weight.dimensions()[2], outputs = blocks ? y_width / blocks : 0;
  if (x_width != blocks * inputs || panels != CeilDiv(outputs, kPanel) ||
      weight.dimensions()[3] != kPanel || live.dimensions()[0] != rows) {
    return ffi::Error::InvalidArgument("the shapes of the product do not agree");
  }

  std::vector<const float*> x_rows;
  std::vector<float*> y_rows;
  for (int64_t row = 0; row < rows; ++row) {
    float* y_row = y->typed_data() + row * y_width;
    if (live.typed_data()[row]) {
      x_rows.push_back(x.typed_data() + row * x_width);
      y_rows.push_back(y_row);
    } else {
      std::fill_n(y_row, y_width, 0.0f);
    }
  }

  // Tiles are as equal as possible: 13 tokens run as 6 and 7, not as 12 and a slow 1.
  const int64_t tokens = x_rows.size(), tiles = CeilDiv(tokens, set->max_tokens);
  const auto first_token = [&](int64_t tile) { return tile * tokens / tiles; };

  // Interleave each tile's tokens, so that the inner loop reads one stream.
  float* const packed = scratch->typed_data();
  ParallelFor(pool, tokens * x_width / kCopiesPerThread, tiles, [&](int64_t tile) {
    const int64_t first = first_token(tile), count = first_token(tile + 1) - first;
    float* to = packed + first * x_width;
    for (int64_t i = 0; i < x_width; ++i) {
      for (int64_t t = 0; t < count; ++t) *to++ = x_rows[first + t][i];
    }
  });

  const int64_t spans = CeilDiv(outputs, kTaskOutputs), groups = CeilDiv(tiles, kTaskTiles);
  const int64_t threads = (tokens + kTokensPerRead) * inputs * y_width / kMultipliesPerThread;
  ParallelFor(pool, threads, groups * blocks * spans, [&](int64_t task) {
    const int64_t span = task % spans, block = task / spans % blocks, group = task / spans / blocks;
    const int64_t end = std::min(outputs, (span + 1) * kTaskOutputs);
    // Several tiles take one panel in turn, while it is in the cache.
    const int64_t step = tiles > 1 ? kPanel : kTaskOutputs;
    for (int64_t output = span * kTaskOutputs; output < end; output += step) {
      for (int64_t tile = group * tiles / groups; tile < (group + 1) * tiles / groups; ++tile) {
        const int64_t first = first_token(tile), count = first_token(tile + 1) - first;
        set->multiply({
            packed + first * x_width + block * inputs * count,
            static_cast<int>(count),
            inputs,
            weight.typed_data() + (block * panels * kPanel + output) * inputs,
            std::min(step, end - output),
            y_rows.data() + first,
            block * outputs + output,
        });
      }
    }
  });
  return ffi::Error::Success();
}

}  // namespace
}  // namespace griffin

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(GriffinPanelMatmul, griffin::PanelMatmul,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .Arg<xla::ffi::BufferR2<xla::ffi::F32>>()
                                  .Arg<xla::ffi::BufferR4<xla::ffi::U16>>()
                                  .Arg<xla::ffi::BufferR1<xla::ffi::PRED>>()
                                  .Ret<xla::ffi::BufferR2<xla::ffi::F32>>()
                                  .Ret<xla::ffi::BufferR2<xla::ffi::F32>>()
                                  .Attr<std::string_view>("instruction_set"));

// The name of the instruction set of this rank, or null past the last.
extern "C" const char* griffin_instruction_set(int rank) {
  const auto& sets = griffin::InstructionSets();
  return rank < static_cast<int>(sets.size()) ? sets[rank].name : nullptr;
}

#pragma GCC visibility pop

// Multiplies tokens by one or more matrices of one format: cuts the products into tiles, and shares
// them among threads. matmul_cpu.py describes the arrays.

#include "call.h"

namespace griffin {
namespace {

constexpr int64_t kTaskOutputs = 4 * kPanel;
// A task's tokens all reuse its weights from the cache. More would push the activations out.
constexpr int64_t kTaskTiles = 11;

struct Format {
  int bits, exponent_bits;

  bool IsBfloat16() const { return bits == 16; }
  bool IsInteger() const { return exponent_bits < 0; }
};

// One diagonal block of one matrix.
struct Block {
  const void* codes;
  const uint16_t* scales;
  int64_t first_input, inputs, first_output, outputs;
  Array<float, 2> y;
};

// The live rows, cut into tiles as equal as possible: 13 run as 6 and 7, not as 12 and a slow 1.
struct Tokens {
  std::vector<int64_t> rows;
  int64_t tiles;

  int64_t First(int64_t tile) const { return tile * rows.size() / tiles; }
  int Count(int64_t tile) const { return First(tile + 1) - First(tile); }
};

void ReadMatrix(Call& call, Format format, const Array<const float, 2>& x,
                std::vector<Block>& blocks) {
  const auto y = call.outputs.Next<float, 2>();
  const auto [rows, width] = x.shape;
  Require(y.shape[0] == rows);
  if (format.IsBfloat16()) {
    const auto bits = call.inputs.Next<const uint16_t, 4>();
    const auto [count, panels, inputs, panel] = bits.shape;
    Require(count > 0 && width == count * inputs && panel == kPanel);
    const int64_t outputs = y.shape[1] / count;
    Require(panels == CeilDiv(outputs, kPanel));
    for (int64_t b = 0; b < count; ++b) {
      blocks.push_back({bits.At(b), nullptr, b * inputs, inputs, b * outputs, outputs, y});
    }
    return;
  }
  const int64_t panels = CeilDiv(y.shape[1], kPanel), groups = CeilDiv(width, kGroup);
  const auto codes = call.inputs.Next<const uint32_t, 4>({panels, groups, format.bits, kPanel});
  const auto scales = call.inputs.Next<const uint16_t, 3>({panels, groups, kPanel});
  blocks.push_back({codes.data, scales.data, 0, width, 0, y.shape[1], y});
}

// Interleaves a tile's tokens, so that the inner loop reads one stream.
void PackTile(const Call& call, Format format, const Array<const float, 2>& x, const Tokens& tokens,
              int64_t tile, float* to) {
  const int64_t* const rows = &tokens.rows[tokens.First(tile)];
  const int64_t width = x.shape[1];
  const int count = tokens.Count(tile);
  if (format.IsInteger()) {
    auto* const groups = reinterpret_cast<RoundedGroup*>(to);
    for (int t = 0; t < count; ++t) {
      call.loops->round_token(x.At(rows[t]), width, format.bits, groups + t, count);
    }
    return;
  }
  const float* from[kMostTokens];
  for (int t = 0; t < count; ++t) from[t] = x.At(rows[t]);
  for (int64_t i = 0; i < width; ++i) {
    for (int t = 0; t < count; ++t) *to++ = from[t][i];
  }
  std::fill_n(to, (CeilDiv(width, kGroup) * kGroup - width) * count, 0.0f);
}

void MultiplyTile(const InstructionSet& loops, Format format, const Block& block, const float* x,
                  const int64_t* rows, int count, int64_t output, int64_t end) {
  float* y_rows[kMostTokens];
  for (int t = 0; t < count; ++t) y_rows[t] = block.y.At(rows[t]);
  const Outputs y = {y_rows, block.first_output + output, end - output};
  if (format.IsBfloat16()) {
    const Run run = {static_cast<const uint16_t*>(block.codes) + output * block.inputs,
                     block.inputs};
    return loops.multiply_bfloat16(
        {x + block.first_input * count, count, &run, 1, kPanel, block.inputs * kPanel, y});
  }
  const int64_t groups = CeilDiv(block.inputs, kGroup);
  const auto* codes = static_cast<const uint32_t*>(block.codes) + output * groups * format.bits;
  (format.IsInteger() ? loops.multiply_integers
                      : loops.multiply_exmy)({x, count, groups, format.bits, format.exponent_bits,
                                              codes, block.scales + output * groups, y});
}

}  // namespace

void Matmul(Call& call) {
  const int64_t matrices = call.settings.at(0);
  const Format format = {static_cast<int>(call.settings.at(1)),
                         static_cast<int>(call.settings.at(2))};
  const auto x = call.inputs.Next<const float, 2>();
  const auto [rows, width] = x.shape;
  const auto live = call.inputs.Next<const bool, 1>({rows});
  const auto packed = call.outputs.Next<float, 2>({rows, CeilDiv(width, kGroup) * kGroup});
  std::vector<Block> blocks;
  for (int64_t matrix = 0; matrix < matrices; ++matrix) ReadMatrix(call, format, x, blocks);

  Tokens tokens;
  for (int64_t row = 0; row < rows; ++row) {
    if (live.data[row]) {
      tokens.rows.push_back(row);
      continue;
    }
    for (const Block& b : blocks) std::fill_n(b.y.At(row, b.first_output), b.outputs, 0.0f);
  }
  const InstructionSet& loops = *call.loops;
  const int64_t count = tokens.rows.size();
  tokens.tiles = CeilDiv(count, format.IsInteger()    ? loops.integer_tokens
                                : format.IsBfloat16() ? loops.float_tokens
                                                      : loops.exmy_tokens);
  call.threads.For(tokens.tiles, count * width * kCopyWork, [&](int64_t tile) {
    PackTile(call, format, x, tokens, tile, packed.At(tokens.First(tile)));
  });

  std::vector<std::pair<const Block*, int64_t>> spans;
  int64_t work = 0;
  for (const Block& block : blocks) {
    for (int64_t at = 0; at < block.outputs; at += kTaskOutputs) spans.emplace_back(&block, at);
    work += (count + kReadWork) * block.inputs * block.outputs;
  }
  const int64_t batches = CeilDiv(tokens.tiles, kTaskTiles);
  // Several tiles take one panel in turn, while it is in the cache.
  const int64_t step = tokens.tiles > 1 ? kPanel : kTaskOutputs;
  call.threads.For(batches * spans.size(), work, [&](int64_t task) {
    const auto [block, begin] = spans[task % spans.size()];
    const int64_t batch = task / spans.size(), end = std::min(block->outputs, begin + kTaskOutputs);
    for (int64_t output = begin; output < end; output += step) {
      const int64_t last_tile = (batch + 1) * tokens.tiles / batches;
      for (int64_t tile = batch * tokens.tiles / batches; tile < last_tile; ++tile) {
        const int64_t first = tokens.First(tile);
        MultiplyTile(loops, format, *block, packed.At(first), &tokens.rows[first],
                     tokens.Count(tile), output, std::min(end, output + step));
      }
    }
  });
}

}  // namespace griffin

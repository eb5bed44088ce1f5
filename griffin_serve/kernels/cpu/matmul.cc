// Multiplies tokens by one or more matrices of one format: cuts the products into tiles, and shares
// them among threads. matmul_cpu.py describes the arrays.

#include <sys/mman.h>

#include "call.h"

namespace griffin {
namespace {

constexpr int64_t kTaskOutputs = 4 * kPanel;
// A task's tokens all reuse its weights from the cache. More would push the activations out.
constexpr int64_t kTaskTiles = 11;
constexpr int64_t kUnpackedInputs = 128;  // A panel of these takes half of a 32 KB cache.

struct Format {
  int bits, exponent_bits;

  bool IsBfloat16() const { return bits == 16; }
  bool IsInteger() const { return exponent_bits < 0; }
};

// One diagonal block of one matrix.
struct Block {
  const char* weights;
  const uint16_t* scales;
  int64_t first_input, inputs, first_output, outputs;  // Quantised inputs are whole groups.
  Array<float, 2> y;
  std::vector<float*> live_rows = {};  // Of y.
};

// The live rows, cut into tiles as equal as possible: 13 run as 6 and 7, not as 12 and a slow 1.
struct Tokens {
  std::vector<int64_t> rows, firsts;
  Array<float, 2> packed;

  void Cut(int most) {
    const int64_t tiles = CeilDiv(rows.size(), most);
    for (int64_t tile = 0; tile <= tiles; ++tile) firsts.push_back(tile * rows.size() / tiles);
  }
  int64_t Tiles() const { return firsts.size() - 1; }
  int Count(int64_t tile) const { return firsts[tile + 1] - firsts[tile]; }
  float* Packed(int64_t tile) const { return packed.At(firsts[tile]); }
};

// XLA maps a large temporary afresh for each call. In small pages, faulting in a batch's logits
// takes a fifth as long as computing them.
void AskForHugePages([[maybe_unused]] const Array<float, 2>& y) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(y.data) + kHugePage - 1) & -kHugePage;
  const uintptr_t end = reinterpret_cast<uintptr_t>(y.At(y.shape[0])) & -kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

void ReadMatrix(Call& call, Format format, const Array<const float, 2>& x,
                std::vector<Block>& blocks) {
  const auto y = call.outputs.Next<float, 2>();
  const auto [rows, width] = x.shape;
  Require(y.shape[0] == rows);
  AskForHugePages(y);
  if (format.IsBfloat16()) {
    const auto bits = call.inputs.Next<const uint16_t, 4>();
    const auto [count, panels, inputs, panel] = bits.shape;
    Require(count > 0 && width == count * inputs && panel == kPanel);
    const int64_t outputs = y.shape[1] / count;
    Require(panels == CeilDiv(outputs, kPanel));
    for (int64_t b = 0; b < count; ++b) {
      const auto* const weights = reinterpret_cast<const char*>(bits.At(b));
      blocks.push_back({weights, nullptr, b * inputs, inputs, b * outputs, outputs, y});
    }
    return;
  }
  const int64_t panels = CeilDiv(y.shape[1], kPanel), groups = CeilDiv(width, kGroup);
  const auto codes = call.inputs.Next<const uint32_t, 4>({panels, groups, format.bits, kPanel});
  const auto scales = call.inputs.Next<const uint16_t, 3>({panels, groups, kPanel});
  const auto* const weights = reinterpret_cast<const char*>(codes.data);
  blocks.push_back({weights, scales.data, 0, groups * kGroup, 0, y.shape[1], y});
}

// Interleaves a tile's tokens, so that the inner loop reads one stream.
void PackTile(const Call& call, Format format, const Array<const float, 2>& x, const Tokens& tokens,
              int64_t tile) {
  const int64_t* const rows = &tokens.rows[tokens.firsts[tile]];
  float* to = tokens.Packed(tile);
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

// Some tiles of tokens times one block. The tiles take each piece of the weights in turn, while it
// is in the cache, and each prefetches a share of the piece after it.
struct Task {
  const InstructionSet& loops;
  Format format;
  const Block& block;
  const Tokens& tokens;
  int64_t first_tile, tiles;

  void Multiply(int64_t begin, int64_t end) const {
    const bool is_exmy = !format.IsBfloat16() && !format.IsInteger();
    // A lone tile gets all the panels at once, so that it can read several side by side.
    const int64_t step = tiles == 1 && !is_exmy ? kTaskOutputs : kPanel;
    for (int64_t output = begin; output < end; output += step) {
      const int64_t outputs = std::min(step, end - output);
      is_exmy ? UnpackAndMultiply(output, outputs) : MultiplyInPlace(output, outputs);
    }
  }

 private:
  void MultiplyInPlace(int64_t output, int64_t outputs) const {
    const Span soon = {Weights(output + kPanel, 0), Bytes(block.inputs * outputs)};
    for (int64_t tile = first_tile; tile < first_tile + tiles; ++tile) {
      const int count = tokens.Count(tile);
      const Outputs y = {Rows(tile), block.first_output + output, outputs};
      if (format.IsInteger()) {
        const auto* const x = reinterpret_cast<const RoundedGroup*>(tokens.Packed(tile));
        loops.multiply_integers({x, count, Codes(output, 0, block.inputs), y, Share(soon, tile)});
      } else {
        const Run run = {reinterpret_cast<const uint16_t*>(Weights(output, 0)), block.inputs};
        loops.multiply_bfloat16({tokens.Packed(tile) + block.first_input * count, count, &run, 1,
                                 kPanel, block.inputs * kPanel, y, Share(soon, tile)});
      }
    }
  }

  void UnpackAndMultiply(int64_t output, int64_t outputs) const {
    alignas(64) float weights[kUnpackedInputs * kPanel];
    for (int64_t input = 0; input < block.inputs; input += kUnpackedInputs) {
      const int64_t inputs = std::min(kUnpackedInputs, block.inputs - input);
      loops.unpack_exmy(Codes(output, input, inputs), weights);
      const Span soon = {Weights(output, input + inputs), Bytes(kUnpackedInputs * kPanel)};
      for (int64_t tile = first_tile; tile < first_tile + tiles; ++tile) {
        const int count = tokens.Count(tile);
        const Outputs y = {Rows(tile), output, outputs, /*adds=*/input > 0};
        loops.multiply_unpacked(
            {tokens.Packed(tile) + input * count, count, weights, inputs, y, Share(soon, tile)});
      }
    }
  }

  int64_t Bytes(int64_t weights) const { return weights * format.bits / 8; }
  const char* Weights(int64_t output, int64_t input) const {
    return block.weights + Bytes(output * block.inputs + input * kPanel);
  }
  Packed Codes(int64_t output, int64_t input, int64_t inputs) const {
    return {reinterpret_cast<const uint32_t*>(Weights(output, input)),
            block.scales + (output * block.inputs + input * kPanel) / kGroup, inputs / kGroup,
            format.bits, format.exponent_bits};
  }
  float* const* Rows(int64_t tile) const { return &block.live_rows[tokens.firsts[tile]]; }
  Span Share(const Span& all, int64_t tile) const {
    const int64_t bytes = CeilDiv(all.bytes, tiles);
    return {static_cast<const char*>(all.start) + (tile - first_tile) * bytes, bytes};
  }
};

}  // namespace

void Matmul(Call& call) {
  const int64_t matrices = call.settings.at(0);
  const Format format = {static_cast<int>(call.settings.at(1)),
                         static_cast<int>(call.settings.at(2))};
  const auto x = call.inputs.Next<const float, 2>();
  const auto [rows, width] = x.shape;
  const auto live = call.inputs.Next<const bool, 1>({rows});
  Tokens tokens;
  tokens.packed = call.outputs.Next<float, 2>({rows, CeilDiv(width, kGroup) * kGroup});
  std::vector<Block> blocks;
  for (int64_t matrix = 0; matrix < matrices; ++matrix) ReadMatrix(call, format, x, blocks);

  for (int64_t row = 0; row < rows; ++row) {
    if (live.data[row]) tokens.rows.push_back(row);
    for (Block& block : blocks) {
      if (live.data[row]) {
        block.live_rows.push_back(block.y.At(row));
      } else {
        std::fill_n(block.y.At(row, block.first_output), block.outputs, 0.0f);
      }
    }
  }
  const int64_t count = tokens.rows.size();
  if (count == 0) return;
  const InstructionSet& loops = *call.loops;
  tokens.Cut(format.IsInteger() ? loops.integer_tokens : loops.float_tokens);
  const int64_t tiles = tokens.Tiles();
  call.threads.For(tiles, count * width * kCopyWork,
                   [&](int64_t tile) { PackTile(call, format, x, tokens, tile); });

  std::vector<std::pair<const Block*, int64_t>> spans;
  int64_t work = 0;
  for (const Block& block : blocks) {
    for (int64_t at = 0; at < block.outputs; at += kTaskOutputs) spans.emplace_back(&block, at);
    work += (count + kReadWork) * block.inputs * block.outputs;
  }
  const int64_t batches = CeilDiv(tiles, kTaskTiles);
  call.threads.For(batches * spans.size(), work, [&](int64_t index) {
    const auto [block, begin] = spans[index % spans.size()];
    const int64_t batch = index / spans.size(), first = batch * tiles / batches;
    const Task task = {loops, format, *block, tokens, first, (batch + 1) * tiles / batches - first};
    task.Multiply(begin, std::min(block->outputs, begin + kTaskOutputs));
  });
}

}  // namespace griffin

// The loops in AVX-512's sizes but with no instruction of its own, so that any machine tests them.

#include "tiles.h"

#undef __x86_64__  // Turns off the loops' assembly.

namespace griffin {
namespace {

constexpr int kLanes = 16, kFloatTokens = 12, kIntegerTokens = 6;
#include "loops/all.h"

// What vpdpbusd does.
template <int kBits>
struct Dot : DotDefaults {
  static Ints Add(Ints sums, Words codes, const RoundedGroup& x, int q) {
    for (int shift = 0; shift < 32; shift += 8) {
      sums += (Ints)(codes >> shift & 0xff) * static_cast<int8_t>(x.quads[q] >> shift);
    }
    return sums;
  }
};

}  // namespace

const std::vector<InstructionSet>& InstructionSets() {
  static const std::vector<InstructionSet> sets = {Loops("sixteen-lanes")};
  return sets;
}

}  // namespace griffin

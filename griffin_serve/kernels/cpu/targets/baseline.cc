// What every processor of the architecture has: SSE2, NEON, or whatever the compiler can find.

#include "targets.h"

namespace griffin {
namespace {

#ifdef __aarch64__
constexpr int kLanes = 4, kFloatTokens = 12, kIntegerTokens = 2;
#else
constexpr int kLanes = 4, kFloatTokens = 4, kIntegerTokens = 2;
#endif
#include "../loops/all.h"

// A product of two bytes fits 16 bits, which both SSE2 and NEON can multiply.
template <int kBits>
struct Dot : DotDefaults {
  typedef int16_t Shorts __attribute__((vector_size(4 * kLanes)));
  static GRIFFIN_INLINE Ints AddProducts(Ints sums, Words codes, uint32_t bytes) {
    const uint32_t pair = (bytes & 0x00ff00ff) | (bytes & 0x00800080) * 0x1fe;  // Signs extended.
    const Words products = (Words)((Shorts)(codes & 0x00ff00ff) * (Shorts)(Words{} + pair));
    return sums + ((Ints)(products << 16) >> 16) + ((Ints)products >> 16);
  }

  static GRIFFIN_INLINE Ints Add(Ints sums, Words codes, const RoundedGroup& x, int q) {
    const int32_t quad = x.quads[q];
    return AddProducts(AddProducts(sums, codes, quad), codes >> 8, quad >> 8);
  }
};

}  // namespace

const InstructionSet kBaseline = Loops("baseline");

}  // namespace griffin

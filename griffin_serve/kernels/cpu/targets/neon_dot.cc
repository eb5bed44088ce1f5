#ifdef __aarch64__
#include "targets.h"

namespace griffin {
namespace {

constexpr int kLanes = 4, kFloatTokens = 12, kIntegerTokens = 6;
#include "../loops/all.h"

// Arm's dot product is of two signed vectors, so the offset comes off the codes themselves.
template <int kBits>
struct Dot : DotDefaults {
  typedef uint8_t Bytes __attribute__((vector_size(16)));
  static GRIFFIN_INLINE Words Prepare(Words codes) {
    return (Words)((Bytes)codes - static_cast<uint8_t>(1 << (kBits - 1)));
  }
  static GRIFFIN_INLINE Ints Start(int32_t) { return Ints{}; }
  static GRIFFIN_INLINE Ints Add(Ints sums, Words weights, const RoundedGroup& x, int q) {
    const int32_t quad = x.quads[q];
    // As assembly, because compilers disagree on how to turn the intrinsic on for one file.
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums)
        : "w"(weights), "w"(Ints{} + quad));
    return sums;
  }
};

}  // namespace

const InstructionSet kNeonDot = Loops("neon-dotprod");

}  // namespace griffin
#endif

#ifdef __x86_64__
#include "targets.h"

GRIFFIN_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,fma")
namespace griffin {
namespace {

constexpr int kLanes = 16, kFloatTokens = 12, kIntegerTokens = 6;
#include "../loops/all.h"

template <int kBits>
struct Dot : DotDefaults {
  static GRIFFIN_INLINE Ints Add(Ints sums, Words codes, const RoundedGroup& x, int q) {
    const int32_t quad = x.quads[q];
    // As assembly, so that the compiler can use VNNI nowhere else, and copies no sums.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(Ints{} + quad));
    return sums;
  }
};

}  // namespace

const InstructionSet kAvx512Vnni = Loops("avx512-vnni");

}  // namespace griffin
GRIFFIN_END_TARGET
#endif

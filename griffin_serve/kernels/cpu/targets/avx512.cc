#ifdef __x86_64__
#include "targets.h"

GRIFFIN_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,fma")
namespace griffin {
namespace {

constexpr int kLanes = 16, kFloatTokens = 12, kIntegerTokens = 6;
#include "../loops/all.h"

template <int kBits>
struct Dot {
  static GRIFFIN_INLINE Words Prepare(Words codes) { return codes; }
  static GRIFFIN_INLINE Ints Start(int32_t correction) { return Ints{} + correction; }
  static GRIFFIN_INLINE Ints Add(Ints sums, Words codes, int32_t quad) {
    // As assembly, so that the compiler can use VNNI nowhere else, and copies no sums.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(Ints{} + quad));
    return sums;
  }
  static GRIFFIN_INLINE Ints Finish(Ints sums, int32_t) { return sums; }
};

}  // namespace

const InstructionSet kAvx512Vnni = Loops("avx512-vnni");

}  // namespace griffin
GRIFFIN_END_TARGET
#endif

#ifdef __x86_64__
#include <immintrin.h>

#include "targets.h"

GRIFFIN_BEGIN_TARGET("avx2,fma")
namespace griffin {
namespace {

constexpr int kLanes = 8, kFloatTokens = 6, kIntegerTokens = 6;
#include "../loops/all.h"

GRIFFIN_INLINE Ints AddPairs(__m256i pairs) {
  return (Ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

// Stops the compiler from reordering a chain of integer sums, which would spill every product.
GRIFFIN_INLINE Ints InOrder(Ints sums) {
  asm("" : "+x"(sums));
  return sums;
}

// A whole group of 4-bit products fits 16 bits: 8 quads of two products, each at most 15 * 127.
template <>
struct Dot<4> : DotDefaults {
  static GRIFFIN_INLINE Ints Start(int32_t) { return Ints{}; }
  static GRIFFIN_INLINE Ints Add(Ints sums, Words codes, const RoundedGroup& x, int q) {
    const int32_t quad = x.quads[q];
    const __m256i pairs = _mm256_maddubs_epi16((__m256i)codes, _mm256_set1_epi32(quad));
    return InOrder((Ints)_mm256_add_epi16((__m256i)sums, pairs));
  }
  static GRIFFIN_INLINE Ints Finish(Ints sums, int32_t correction) {
    return AddPairs((__m256i)sums) + correction;
  }
};

// The rounding keeps each pair's sum within 128, so a pair of products never saturates.
template <>
struct Dot<8> : DotDefaults {
  static GRIFFIN_INLINE Ints Add(Ints sums, Words codes, const RoundedGroup& x, int q) {
    const int32_t quad = x.quads[q];
    return InOrder(sums + AddPairs(_mm256_maddubs_epi16((__m256i)codes, _mm256_set1_epi32(quad))));
  }
};

}  // namespace

const InstructionSet kAvx2 = Loops("avx2");

}  // namespace griffin
GRIFFIN_END_TARGET
#endif

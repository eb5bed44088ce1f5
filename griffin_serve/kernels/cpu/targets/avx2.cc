#ifdef __x86_64__
#include <immintrin.h>

#include "targets.h"

GRIFFIN_BEGIN_TARGET("avx2,fma")
namespace griffin {
namespace {

constexpr int kLanes = 8, kFloatTokens = 6, kIntegerTokens = 3, kIntegerStrips = 6;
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

// Two products of 255 * 127 would saturate. So the activation's size is the unsigned side, and
// where it is negative the weight's bits are flipped. That gives -w - 1, and the correction adds
// the 1.
template <>
struct Dot<8> : DotDefaults {
  static GRIFFIN_INLINE void Adapt(RoundedGroup& x) {
    int8_t sizes[kGroup], flips[kGroup];
    std::memcpy(sizes, x.quads, kGroup);
    int32_t correction = 0;
#pragma GCC unroll 1
    for (int i = 0; i < kGroup; ++i) {
      const int8_t negative = sizes[i] < 0 ? -1 : 0;
      flips[i] = negative ^ 0x80;  // Flipping the top bit too takes off the code's offset.
      sizes[i] = (sizes[i] ^ negative) - negative;
      correction += sizes[i] & negative;
    }
    std::memcpy(x.quads, sizes, kGroup);
    std::memcpy(x.flips, flips, kGroup);
    x.correction = correction;
  }
  static GRIFFIN_INLINE Ints Add(Ints sums, Words codes, const RoundedGroup& x, int q) {
    const __m256i weights = (__m256i)((Ints)codes ^ x.flips[q]);
    return InOrder(sums + AddPairs(_mm256_maddubs_epi16(_mm256_set1_epi32(x.quads[q]), weights)));
  }
};

}  // namespace

const InstructionSet kAvx2 = Loops("avx2");

}  // namespace griffin
GRIFFIN_END_TARGET
#endif

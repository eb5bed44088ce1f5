// Which targets this processor can run.

#include "targets.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace griffin {

const std::vector<InstructionSet>& InstructionSets() {
  static const std::vector<InstructionSet> sets = [] {
    std::vector<InstructionSet> found;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
      if (__builtin_cpu_supports("avx512vnni")) found.push_back(kAvx512Vnni);
      InstructionSet without_vnni = kAvx512Vnni;  // Only the integer product uses VNNI.
      without_vnni.name = "avx512";
      without_vnni.integer_tokens = kAvx2.integer_tokens;
      without_vnni.multiply_integers = kAvx2.multiply_integers;
      found.push_back(without_vnni);
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found.push_back(kAvx2);
#elif defined(__aarch64__) && defined(__APPLE__)
    found.push_back(kNeonDot);
#elif defined(__aarch64__) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found.push_back(kNeonDot);
#endif
    found.push_back(kBaseline);
    return found;
  }();
  return sets;
}

}  // namespace griffin

// Each target compiles the loops with its own instructions, and only code between these two
// macros gets them. The standard library stays outside, so nothing else can fault on an older chip.
#pragma once

#include "../tiles.h"

#define GRIFFIN_PRAGMA(...) _Pragma(#__VA_ARGS__)
#ifdef __clang__
#define GRIFFIN_BEGIN_TARGET(features) \
  GRIFFIN_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define GRIFFIN_END_TARGET GRIFFIN_PRAGMA(clang attribute pop)
#else
#define GRIFFIN_BEGIN_TARGET(features) \
  GRIFFIN_PRAGMA(GCC push_options) GRIFFIN_PRAGMA(GCC target(features))
#define GRIFFIN_END_TARGET GRIFFIN_PRAGMA(GCC pop_options)
#endif

namespace griffin {
extern const InstructionSet kAvx512Vnni, kAvx2, kNeonDot, kBaseline;
}

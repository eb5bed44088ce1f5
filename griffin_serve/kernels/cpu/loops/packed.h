// Reads a quantised panel. formats.py has the layout.

GRIFFIN_INLINE Words Widen(Halves halves) {
#ifdef __x86_64__
  if constexpr (kLanes > 4) {  // GCC would take four instructions.
    Words words;
    asm("vpmovzxwd %1, %0" : "=v"(words) : "vm"(halves));
    return words;
  }
#endif
  return __builtin_convertvector(halves, Words);
}

// Where a vector of outputs finds its codes and scales for one group.
struct Column {
  const uint32_t* codes;
  const uint16_t* scales;

  static GRIFFIN_INLINE Column At(const Packed& weights, int64_t output) {
    const int64_t group = output / kPanel * weights.groups, lane = output % kPanel;
    return {weights.codes + group * weights.bits * kPanel + lane,
            weights.scales + group * kPanel + lane};
  }

  // One plane's share of the codes of inputs 4q to 4q + 3, a byte each.
  GRIFFIN_INLINE Words Quad(int first_word, int width, int q) const {
    const Words word = Load<Words>(codes + (first_word + q * width / 8) * kPanel);
    return width == 8 ? word : (word >> (q * width % 8)) & (0x01010101u * ((1 << width) - 1));
  }

  // Reads the group's scales, and moves on to the next group.
  GRIFFIN_INLINE Floats Finish(int bits) {
    __builtin_prefetch(scales + 16 * kPanel);
    const Words wide = Widen(Load<Halves>(scales));
    codes += bits * kPanel, scales += kPanel;
    return (Floats)(wide << 16);
  }
};

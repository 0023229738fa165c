// The 16-bit float formats in plain C++, for the emulator and for the host's own conversions.
#pragma once

namespace tiletune::software {

inline float widen_float16(unsigned short bits) {
  const unsigned sign = (bits & 0x8000U) << 16;
  const unsigned rest = (bits & 0x7fffU) << 13;
  if (rest >= 0x7c00U << 13) return __builtin_bit_cast(float, sign | 0x7f800000 | rest);
  return __builtin_bit_cast(float, sign | rest) * 0x1p112f;  // Rebiases, subnormals included.
}

inline float widen_bfloat16(unsigned short bits) {
  return __builtin_bit_cast(float, unsigned{bits} << 16);
}

/// Both round to nearest, with ties to even.
inline unsigned short round_to_float16(float value) {
  const auto bits = __builtin_bit_cast(unsigned, value);
  const unsigned sign = bits >> 16 & 0x8000;
  const unsigned rest = bits & 0x7fffffff;
  const auto size = __builtin_bit_cast(float, rest);
  if (rest > 0x7f800000) return 0x7fff;
  if (size >= 65520.0f) return sign | 0x7c00;
  // Floats from 0.5 to 1 are 2^-24 apart, as float16's subnormals are, so the sum does the
  // rounding.
  if (size < 0x1p-14f) return sign | (__builtin_bit_cast(unsigned, size + 0.5f) & 0x7ff);
  return sign | (rest - (112U << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
}

inline unsigned short round_to_bfloat16(float value) {
  const auto bits = __builtin_bit_cast(unsigned, value);
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fff;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace tiletune::software

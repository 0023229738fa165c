// Division in each precision and rounding mode.
#pragma once

#include "../tile/numbers.cuh"

namespace tiletune::op {

/// Correctly rounded. So is the float16 or bfloat16 nearest to it, if both operands were of that
/// type: float has more than twice their bits, so rounding twice changes nothing.
template <class T>
T div(T a, T b) {
  return a / b;
}

/// For a 16-bit result of wider operands. There the float quotient may land on a tie between two
/// 16-bit values that the true quotient is beside, so it is moved one step that way.
inline float div_for_narrowing(float a, float b) {
  const float quotient = a / b;
  const auto bits = bit_cast<unsigned>(quotient);
  if ((bits & 0xfff) != 0 || quotient == 0 || !(::fabsf(quotient) < infinity)) return quotient;
  const double excess = ::fabs(double{quotient} * b) - ::fabs(double{a});  // Its sign is exact.
  return bit_cast<float>(bits + (excess < 0 ? 1 : 0) - (excess > 0 ? 1 : 0));
}

/// The same with no branch, where the result is at once rounded to float16 and one operand was
/// float16. Then the other can be confined to a range in which no step overflows or underflows, and
/// that changes no result. `Wide` is the position of the other operand, or -1 if it too is float16.
template <int Wide>
float div_to_float16(float a, float b) {
  const auto confined = [](float x) {
    const float size = ::fabsf(x);
    return size > 0 && size < infinity ? ::copysignf(::fminf(::fmaxf(size, 0x1p-60f), 0x1p60f), x)
                                       : x;
  };
  if (Wide == 0) a = confined(a);
  if (Wide == 1) b = confined(b);

  const float reciprocal = hardware::approximate_normal_reciprocal(b);
  const float guess = a * reciprocal;
  const float error = ::fmaf(-guess, b, a);  // Zero or NaN where the guess is right already.
  const float quotient = ::fabsf(error) > 0 ? ::fmaf(error, reciprocal, guess) : guess;
  if (Wide < 0) return quotient;

  // Round to odd: towards zero, and with the last bit set if anything was lost.
  const float remainder = ::fmaf(-quotient, b, a);
  const auto too_large = (bit_cast<unsigned>(remainder) ^ bit_cast<unsigned>(a)) >> 31;
  return ::fabsf(remainder) > 0 ? bit_cast<float>((bit_cast<unsigned>(quotient) - too_large) | 1)
                                : quotient;
}

/// Within 2.5 units in the last place, while |b| is between 2^-126 and 2^126.
inline float div_fast(float a, float b) { return a * hardware::approximate_normal_reciprocal(b); }
inline double div_fast(double a, double b) { return a / b; }

/// An integer divided by zero is 0.
template <class T>
T div_trunc(T a, T b) {
  if constexpr (is_float<T>) {
    return ::trunc(a / b);
  } else {
    // The lowest value divided by -1 overflows, and wraps.
    if (b < 0 && b == static_cast<T>(-1)) return static_cast<T>(-static_cast<uint64>(a));
    return b == 0 ? 0 : a / b;
  }
}

/// As in Python: built on the exact remainder, so 1 // 0.1 is 9 though 1 / 0.1 rounds to 10.
template <class T>
T div_floor(T a, T b) {
  if constexpr (is_float<T>) {
    if (b == 0) return a / b;
    const T remainder = ::fmod(a, b);
    const T nearly_whole =
        (a - remainder) / b - (remainder != 0 && (b < 0) != (remainder < 0) ? 1 : 0);
    if (nearly_whole == 0) return ::copysign(T{0}, a / b);
    const T whole = ::floor(nearly_whole);
    return nearly_whole - whole > 0.5f ? whole + 1 : whole;
  } else {
    const T quotient = div_trunc(a, b);
    const bool rounded_up =
        b != 0 && (a < 0) != (b < 0) && static_cast<T>(static_cast<uint64>(quotient) * b) != a;
    return rounded_up ? quotient - 1 : quotient;
  }
}

}  // namespace tiletune::op

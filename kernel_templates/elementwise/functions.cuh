// Each elementwise operator on single values. The operands have been converted to one type, and the
// 16-bit floats widened.
#pragma once

#include "../tile/float8.cuh"
#include "../tile/math.cuh"
#include "division.cuh"

namespace tiletune::op {

template <class T>
T add(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) + Wrapping<T>(b));
}
template <class T>
T sub(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) - Wrapping<T>(b));
}
template <class T>
T mul(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) * Wrapping<T>(b));
}
template <class T>
T neg(T x) {
  return static_cast<T>(-Wrapping<T>(x));
}
template <class T>
T add_scaled(T a, T b, T alpha) {
  return add(a, mul(alpha, b));
}
template <class T>
T sub_scaled(T a, T b, T alpha) {
  return sub(a, mul(alpha, b));
}

template <class T>
T abs(T x) {
  return is_float<T> ? static_cast<T>(::fabs(Conditional<is_float<T>, T, float>(x)))
         : x < 0     ? neg(x)
                     : x;
}

#define TILETUNE_ROUNDING(name)                  \
  template <class T>                             \
  T name(T x) {                                  \
    if constexpr (is_float<T>) return ::name(x); \
    return x;                                    \
  }
TILETUNE_ROUNDING(floor)
TILETUNE_ROUNDING(ceil)
TILETUNE_ROUNDING(trunc)
#undef TILETUNE_ROUNDING

template <class T>
T frac(T x) {
  return x - ::trunc(x);
}

using ::cos, ::erf, ::exp, ::log, ::rsqrt, ::sin, ::sqrt, ::tanh;

template <class T>
T pow(T base, T exponent) {
  if constexpr (is_float<T>) {
    return ::pow(base, exponent);
  } else {
    if (exponent < 0)
      return base == 1 || base == static_cast<T>(-1) ? (exponent % 2 == 0 ? 1 : base) : 0;
    T result = 1;
    for (; exponent != 0; exponent /= 2, base = mul(base, base)) {
      if (exponent % 2 != 0) result = mul(result, base);
    }
    return result;
  }
}

/// When the exponent is a number. Every thread takes the same branch.
template <class T>
T pow_by_number(T base, T exponent) {
  if constexpr (is_float<T>) {
    if (exponent == 1) return base;
    if (exponent == 2) return base * base;
    if (exponent == 3) return base * base * base;
    if (exponent == 0.5f) return ::sqrt(base);
    if (exponent == -0.5f) return ::rsqrt(base);
    if (exponent == -1) return 1 / base;
    if (exponent == -2) return 1 / (base * base);
  }
  return pow(base, exponent);
}

template <class T>
T maximum(T a, T b) {
  return Maximum{}(a, b);
}
template <class T>
T minimum(T a, T b) {
  return Minimum{}(a, b);
}
template <class T>
T clamp(T x, T low, T high) {
  return minimum(maximum(x, low), high);
}
template <class T>
T clamp_min(T x, T low) {
  return maximum(x, low);
}
template <class T>
T clamp_max(T x, T high) {
  return minimum(x, high);
}
template <class T>
T relu(T x) {
  return maximum(x, T{0});
}

template <class T>
bool eq(T a, T b) {
  return a == b;
}
template <class T>
bool ne(T a, T b) {
  return a != b;
}
template <class T>
bool lt(T a, T b) {
  return a < b;
}
template <class T>
bool le(T a, T b) {
  return a <= b;
}
template <class T>
bool gt(T a, T b) {
  return a > b;
}
template <class T>
bool ge(T a, T b) {
  return a >= b;
}
template <class T>
bool isnan(T x) {
  return x != x;
}

template <class T>
T where(bool condition, T yes, T no) {
  return condition ? yes : no;
}
template <class T>
T masked_add(T x, T y, bool mask) {
  return mask ? add(x, y) : x;
}
template <class T>
T widen(T x) {
  return x;
}

// At full memory speed there is time for about 25 instructions on each 16-bit element. A correctly
// rounded division takes 10 and erff more than 20, so the activations avoid both in float.

inline double sigmoid(double x) { return 1 / (1 + ::exp(-x)); }
inline float sigmoid(float x) { return hardware::approximate_reciprocal(1 + ::exp(-x)); }
template <class T>
T silu(T x) {
  return x * sigmoid(x);
}

template <class T>
T celu(T x, T alpha) {
  return x > 0 ? x : alpha * ::expm1(x / alpha);
}

inline double gelu(double x) { return x * 0.5 * ::erfc(-0.7071067811865476 * x); }

/// x Phi(x), with log2 Phi(-|x|) as a minimax polynomial. That puts Phi within 7e-8, which is as
/// close as 1 + erf can be, and the polynomial falls without end beyond its range.
inline float gelu(float x) {
  constexpr float coefficients[] = {
      1.49325715e-05f, -6.94615374e-05f, -0.000412571157f, 0.00740372948f,
      -0.0527093858f,  -0.459148258f,    -1.15111053f,     -1};
  float exponent = -8.4689691e-07f;
#pragma unroll
  for (const float coefficient : coefficients) exponent = ::fmaf(exponent, ::fabsf(x), coefficient);
  const float tail = hardware::approximate_normal_exp2(exponent);
  return x * (x < 0 ? tail : 1 - tail);
}

// (1 + tanh u) / 2 is sigmoid(2u), which does not cancel for negative u.
inline double gelu_tanh(double x) {
  return x * sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x));
}

inline float gelu_tanh(float x) {
  constexpr float scale = -1.5957691216057308 * 1.4426950408889634;
  const float power =
      hardware::approximate_normal_exp2(x * ::fmaf(x * x, scale * 0.044715f, scale));
  return x * hardware::approximate_normal_reciprocal(1 + power);
}

}  // namespace tiletune::op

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

#define TILETUNE_ROUNDING(name, function)            \
  template <class T>                                 \
  T name(T x) {                                      \
    if constexpr (is_float<T>) return ::function(x); \
    return x;                                        \
  }
TILETUNE_ROUNDING(floor, floor)
TILETUNE_ROUNDING(ceil, ceil)
TILETUNE_ROUNDING(trunc, trunc)
TILETUNE_ROUNDING(round, rint)
#undef TILETUNE_ROUNDING

/// To a multiple of 1 / `power`, or if that is negative, of -`power`. Either way `power` is a whole
/// power of ten, which is exact where its reciprocal would not be.
template <class T>
T round_to(T x, T power) {
  return power > 0 ? ::rint(x * power) / power : ::rint(x / power) * power;
}

template <class T>
T sign(T x) {
  return static_cast<T>((x > 0 ? 1 : 0) - (x < 0 ? 1 : 0));
}
template <class T>
T sgn(T x) {
  return sign(x);
}
template <class T>
T reciprocal(T x) {
  return 1 / x;
}

template <class T>
T frac(T x) {
  return x - ::trunc(x);
}

using ::acosh, ::atan, ::cos, ::cosh, ::erf, ::exp, ::expm1, ::log, ::log1p, ::rsqrt, ::sin, ::sqrt,
    ::tanh;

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
T fmax(T a, T b) {
  return a >= b || b != b ? a : b;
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
T leaky_relu(T x, T slope) {
  return x > 0 ? x : x * slope;
}
template <class T>
T threshold(T x, T limit, T value) {
  return x <= limit ? value : x;
}

template <class T>
T bitwise_and(T a, T b) {
  return static_cast<T>(a & b);
}
template <class T>
T bitwise_or(T a, T b) {
  return static_cast<T>(a | b);
}
template <class T>
T bitwise_xor(T a, T b) {
  return static_cast<T>(a ^ b);
}
template <class T>
T bitwise_not(T x) {
  return bitwise_xor(x, static_cast<T>(-1));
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
bool isinf(T x) {
  return is_float<T> && abs(x) == highest<T>();
}
template <class T>
bool signbit(T x) {
  if constexpr (is_float<T>) return bit_cast<Conditional<sizeof(T) == 8, int64, int>>(x) < 0;
  return x < 0;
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

template <class T>
T elu(T x, T alpha) {
  return x > 0 ? x : alpha * ::expm1(x);
}

template <class T>
T softplus(T x, T beta, T limit) {
  return x * beta > limit ? x : ::log1p(::exp(x * beta)) * (1 / beta);
}

template <class T>
T hardswish(T x) {
  return x * clamp(x + 3, T{0}, T{6}) * (T{1} / 6);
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

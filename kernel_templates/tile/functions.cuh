// The functions of fragments that no built-in kernel needs, and so math.cuh leaves out.
#pragma once

#include "float8.cuh"
#include "math.cuh"

namespace tiletune {

namespace detail {

/// The float type in which a function of such numbers is computed.
template <class... T>
using Real = Conditional<(is_same<T, double> || ...), double, float>;

/// How far each of a thread's columns is from its first. These are constants, and take no register.
template <class Spread>
__forceinline__ auto column_steps() {
  return Fragment<int, Spread, col_axis>::generate(
      [](int, int j) { return Spread::col(j) - Spread::col(0); });
}

template <class R>
__forceinline__ auto from_own_column(R tile, const auto& columns) {
  return columns - (static_cast<int>(tile.first_col) + R::Spread::col(0));
}

}  // namespace detail

// Each of these extends CUDA's function of the same name to fragments.
using ::exp2;
using ::fma;
using ::log2;
using ::pow;
using ::round;

__forceinline__ auto exp2(const AnyFragment auto& values, detail::Yields auto...) {
  return map([]<class T>(T x) { return ::exp2(static_cast<detail::Real<T>>(x)); }, values);
}

__forceinline__ auto log2(const AnyFragment auto& values, detail::Yields auto...) {
  return map([]<class T>(T x) { return ::log2(static_cast<detail::Real<T>>(x)); }, values);
}

template <class A, class B, detail::Yields... None>
  requires AnyFragment<A, B>
__forceinline__ auto pow(const A& base, const B& exponent, None...) {
  return map([]<class... T>(T... x) { return ::pow(static_cast<detail::Real<T...>>(x)...); }, base,
             exponent);
}

/// a * b + c, rounded once.
template <class A, class B, class C, detail::Yields... None>
  requires AnyFragment<A, B, C>
__forceinline__ auto fma(const A& a, const B& b, const C& c, None...) {
  return map([]<class... T>(T... x) { return ::fma(static_cast<detail::Real<T...>>(x)...); }, a, b,
             c);
}

/// Halves go to the even side, as in PyTorch and unlike in CUDA's `round` of one number.
__forceinline__ auto round(const AnyFragment auto& values, detail::Yields auto...) {
  return map(
      []<class T>(T x) {
        if constexpr (is_float<T>) {
          return ::rint(static_cast<Compute<T>>(x));
        } else {
          return x;
        }
      },
      values);
}

/// NaN stays NaN. If `low` is above `high`, the result is `high`.
__forceinline__ auto clamp(const auto& values, const auto& low, const auto& high,
                           detail::Yields auto...) {
  return map(
      [](auto x, auto least, auto most) {
        using T = decltype(+x + +least + +most);
        return Minimum{}(Maximum{}(static_cast<T>(x), static_cast<T>(least)), static_cast<T>(most));
      },
      values, low, high);
}

__forceinline__ auto sigmoid(const auto& values, detail::Yields auto...) {
  return map(
      []<class T>(T x) {
        if constexpr (is_same<T, double>) {
          return 1 / (1 + ::exp(-x));
        } else {
          return hardware::approximate_reciprocal(1 + ::exp(-static_cast<float>(x)));
        }
      },
      values);
}

/// 2^x as a float, in one instruction. It is within 2 units of the last place, but gives 0 in place
/// of a subnormal.
__forceinline__ auto fast_exp2(const auto& values, detail::Yields auto...) {
  return map([](float x) { return hardware::approximate_normal_exp2(x); }, values);
}

/// Whether any lane holds a true value. A branch on it keeps the warp together.
template <class Spread, int Varying>
__forceinline__ bool any_in_warp(const Fragment<bool, Spread, Varying>& conditions) {
  bool has_one = false;
#pragma unroll
  for (const bool condition : conditions.values) has_one |= condition;
  return __any_sync(all_lanes, has_one) != 0;
}

/// The values of `tile` on and below the matrix's diagonal, and `fill` above it, as causal
/// attention wants. A tile that lies wholly below costs one comparison.
template <class R, class T, class Spread>
__forceinline__ auto lower_triangle(R tile, Fragment<T, Spread, both_axes> values,
                                    Unqualified<T> fill) {
  const int64 lead = tile.first_row - tile.first_col;
  if (lead >= Spread::cols - 1) return values;
  const int reach = lead < -Spread::rows ? -Spread::rows : static_cast<int>(lead);
  return decltype(values)::generate(
      [&](int i, int j) { return Spread::col(j) - Spread::row(i) <= reach ? values(i, j) : fill; });
}

/// The values of `tile` in the columns before `ends`, and `fill` in the others. `ends` is an `int`,
/// or a fragment with one for each row. It costs one comparison for each value.
template <class R, class T, class Spread>
__forceinline__ auto before_column(R tile, const auto& ends,
                                   const Fragment<T, Spread, both_axes>& values,
                                   Unqualified<T> fill) {
  return where(detail::column_steps<Spread>() < detail::from_own_column(tile, ends), values, fill);
}

/// The same for the columns from `starts` on.
template <class R, class T, class Spread>
__forceinline__ auto from_column(R tile, const auto& starts,
                                 const Fragment<T, Spread, both_axes>& values,
                                 Unqualified<T> fill) {
  return where(detail::column_steps<Spread>() < detail::from_own_column(tile, starts), fill,
               values);
}

/// Rounds floats to the nearest `To`, which has 8 or 16 bits. What is beyond its range becomes the
/// nearest finite value. NaN stays NaN, or for an integer becomes 0.
template <class To>
__forceinline__ auto saturating_cast(const auto& values) {
  static_assert(sizeof(To) <= 2 && !is_same<To, bool>,
                "saturating_cast is for numbers of 8 or 16 bits");
  return map(
      [](float x) {
        if constexpr (!is_float<To>) {
          return static_cast<To>(x != x ? 0 : fminf(fmaxf(rintf(x), lowest<To>()), highest<To>()));
        } else if constexpr (sizeof(To) == 1) {
          return To::saturated(x);
        } else {
          constexpr float largest = is_same<To, float16> ? 65504 : 0x1.fep127f;
          return To(Minimum{}(Maximum{}(x, -largest), largest));
        }
      },
      values);
}

}  // namespace tiletune

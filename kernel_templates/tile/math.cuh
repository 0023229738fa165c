// Mathematical functions of fragments. For any other, `map` a lambda.
#pragma once

#include "arithmetic.cuh"

namespace tiletune {

/// The larger of two values, or NaN if either is.
struct Maximum {
  __forceinline__ float operator()(float a, float b) const { return hardware::max_or_nan(a, b); }
  __forceinline__ auto operator()(auto a, auto b) const { return a > b || a != a ? a : b; }
};

struct Minimum {
  __forceinline__ float operator()(float a, float b) const { return hardware::min_or_nan(a, b); }
  __forceinline__ auto operator()(auto a, auto b) const { return a < b || a != a ? a : b; }
};

/// Integers wrap around.
struct Plus {
  template <class T>
  __forceinline__ T operator()(T a, T b) const {
    using Sum = Conditional<is_same<T, int> || is_same<T, int64>, Wrapping<T>, T>;
    return static_cast<T>(static_cast<Sum>(a) + static_cast<Sum>(b));
  }
};

__forceinline__ auto maximum(const auto& a, const auto& b) { return map(Maximum{}, a, b); }
__forceinline__ auto minimum(const auto& a, const auto& b) { return map(Minimum{}, a, b); }

// Each extends CUDA's function of the same name to fragments.
#define TILETUNE_FUNCTION(name)                                                              \
  using ::name;                                                                              \
  __forceinline__ auto name(const AnyFragment auto& values) {                                \
    return map([](auto x) { return ::name(static_cast<Compute<decltype(x)>>(x)); }, values); \
  }

TILETUNE_FUNCTION(abs)
TILETUNE_FUNCTION(ceil)
TILETUNE_FUNCTION(cos)
TILETUNE_FUNCTION(erf)
TILETUNE_FUNCTION(exp)
TILETUNE_FUNCTION(floor)
TILETUNE_FUNCTION(log)
TILETUNE_FUNCTION(rsqrt)
TILETUNE_FUNCTION(sin)
TILETUNE_FUNCTION(sqrt)
TILETUNE_FUNCTION(tanh)
TILETUNE_FUNCTION(trunc)

#undef TILETUNE_FUNCTION

namespace detail {
inline constexpr float log2_e = 1.4426950408889634f;
}

/// e^x in half the instructions of `exp`. For float its relative error is below (2 + |x|) 2^-23,
/// which is what rounding the argument costs anyway. Doubles get the exact function.
__forceinline__ auto fast_exp(const auto& values) {
  return map(
      [](auto x) {
        if constexpr (is_same<decltype(x), double>) {
          return ::exp(x);
        } else {
          return hardware::approximate_exp2(x * detail::log2_e);
        }
      },
      values);
}

}  // namespace tiletune

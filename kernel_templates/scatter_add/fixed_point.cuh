// scatter_add of floats whose bits repeat. Integer atomics give the same sum in any order, so each
// destination sums in fixed point, scaled to its largest addend. Nothing is sorted.
#pragma once

#include "atomic.cuh"

namespace tiletune::indexing {

// A scale is a biased exponent. It is 0 for zero, and above all others for infinities and NaN.
inline constexpr int scale_bias = 1100;
inline constexpr int non_finite_scale = 4095;
// A destination of that scale counts its infinities instead, and a NaN as one of each sign.
inline constexpr int64 one_positive = 1;
inline constexpr int64 one_negative = int64{1} << 32;

__forceinline__ int scale_of(double value) {
  if (!(fabs(value) < infinity)) return non_finite_scale;
  int exponent = 0;
  frexp(value, &exponent);
  return value == 0 ? 0 : exponent + scale_bias;
}

/// A number in units of 2^-bits of its destination's scale. Only float64 needs the `low` word,
/// which holds the next `bits` bits.
struct FixedPoint {
  __forceinline__ static FixedPoint of(double value, int scale, int bits) {
    if (scale == non_finite_scale)
      return {(value < infinity ? 0 : one_positive) + (value > -infinity ? 0 : one_negative), 0};
    const double scaled = ldexp(value, bits + scale_bias - scale);
    const double whole = rint(scaled);
    return {static_cast<int64>(whole), static_cast<int64>(rint(ldexp(scaled - whole, bits)))};
  }

  __forceinline__ double value(int scale, int bits) const {
    if (scale == non_finite_scale)
      return (high % one_negative != 0 ? infinity : 0) - (high / one_negative != 0 ? infinity : 0);
    return ldexp(static_cast<double>(high) + ldexp(static_cast<double>(low), -bits),
                 scale - scale_bias - bits);
  }

  int64 high, low;
};

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    find_scales(auto index, auto src, auto scales, int64 size, int64 stride, Errors errors) {
  const auto tile = FlatTile<Config>::at(program_id());
  const auto own = map(scale_of, load(src, tile));
  const auto places = load_checked(index, tile, size, errors);
  for_each_run(chosen(scales, tile, places, stride), own, Maximum{}, [](int* at, int scale) {
    if (at != nullptr) atomicMax(at, scale);
  });
}

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    add_fixed_point(auto index, auto src, auto scales, auto highs, auto lows, int64 size,
                    int64 stride, int bits) {
  const auto tile = FlatTile<Config>::at(program_id());
  const auto values = load(src, tile);
  const auto places = load_checked(index, tile, size, Errors{});
  const auto fixed =
      map(FixedPoint::of, values, gather(chosen(scales, tile, places, stride)), bits);
  atomic_add(chosen(highs, tile, places, stride), map([](FixedPoint x) { return x.high; }, fixed));
  if constexpr (is_same<Total<decltype(src)>, double>)
    atomic_add(chosen(lows, tile, places, stride), map([](FixedPoint x) { return x.low; }, fixed));
}

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    round_fixed_point(auto scales, auto highs, auto lows, auto start, auto output, int bits) {
  using T = Total<decltype(output)>;
  const auto tile = FlatTile<Config>::at(program_id());
  const auto finish = [=](T first, int scale, int64 high, int64 low) {
    const FixedPoint sum{high, is_same<T, double> ? low : 0};
    return scale == 0 ? first : static_cast<T>(first + sum.value(scale, bits));
  };
  store(output, tile,
        map(finish, starting_values<Config>(start, tile), load(scales, tile), load(highs, tile),
            load(lows, tile)));
}

}  // namespace tiletune::indexing

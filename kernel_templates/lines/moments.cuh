// The mean of each line and its spread about that, from one reading.
#pragma once

#include "../tile/reduce.cuh"
#include "pair.cuh"

namespace tiletune::lines {

/// Of some elements. Squares are taken about the mean, so they do not cancel when it is large.
/// `IsQuick` suits a kernel that adds many: it weighs the two means with an approximate division.
template <class T, bool IsQuick = false>
struct Moments {
  T count = 0;
  T mean = 0;
  T squares = 0;

  __forceinline__ Moments operator+(const Moments& other) const {
    const T all = maximum(count + other.count, T{1});
    const T share = !IsQuick || sizeof(T) == 8 ? other.count / all
                    : count == 0               ? 1
                                               : __fdividef(other.count, all);
    const T gap = other.mean - mean;
    return {count + other.count, mean + gap * share,
            squares + other.squares + gap * (gap * (count * share))};
  }
};

__forceinline__ auto means_of(const auto& moments) {
  return map([](auto one) { return one.mean; }, moments);
}
__forceinline__ auto squares_of(const auto& moments) {
  return map([](auto one) { return one.squares; }, moments);
}

/// Of each line's `counts` elements in a tile, whose other `values` are 0. With `InThread`, they
/// are only those that this thread holds, and nothing is exchanged. That leaves many to add, so
/// they are quick.
template <int Axis, bool InThread = false, class Values>
__forceinline__ auto moments_of(const Values& values, const auto& is_inside, const auto& counts) {
  using T = typename Values::Element;
  const auto total = [](const auto& terms) {
    if constexpr (InThread) {
      return reduce_in_thread<Axis>(terms, Plus{}, {});
    } else {
      return reduce<Axis>(terms, Plus{}, {});
    }
  };
  const auto count = cast<T>(counts);
  const auto share = 1 / maximum(count, T{1});
  // Rounded once: fused into each of its two uses, it could be two different numbers.
  const auto rounded_product = [](T a, T b) -> T {
    return sizeof(T) == 4 ? __fmul_rn(a, b) : __dmul_rn(a, b);
  };
  const auto estimate = map(rounded_product, total(values), share);
  // The mean of the deviations is what rounding took from the first estimate.
  const auto deviation = where(is_inside, values - estimate, T{0});
  const auto [rest, squares] = unzip(total(zip(deviation, deviation * deviation)));
  return map([](T n, T mean, T sum) { return Moments<T, InThread>{n, mean, sum}; }, count,
             estimate + rest * share, maximum(squares - rest * (rest * share), T{0}));
}

template <int Axis>
__forceinline__ auto moments_in_thread(const auto& values, const auto& is_inside) {
  return moments_of<Axis, true>(values, is_inside,
                                reduce_in_thread<Axis>(cast<int>(is_inside), Plus{}, 0));
}

}  // namespace tiletune::lines

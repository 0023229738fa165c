// How a product reads its factors, from shared memory or from registers.
#pragma once

#include "../tile/vector.cuh"
#include "dot_tile.cuh"
#include "shared_tile.cuh"

namespace tiletune::detail {

/// `outer` is a row of the left factor, or a column of the right one.
struct Place {
  int outer, k;
};

/// The place in the depth whose term a product of `T`s adds at this step. The tensor cores take
/// each 16 doubles in an order in which no two lanes meet in a bank, whichever way the memory runs.
template <class T>
__forceinline__ constexpr int place_of_step(int step) {
  if (!is_same<T, double> || !hardware::is_ampere) return step;
  const int of_lane = (step & 1) * 3 + (step & 2) * 6;
  return (step & -16) + (of_lane ^ (step & 4) / 4 ^ (step & 8) / 2);
}

/// The two factors differ only in which of their dimensions is the depth.
template <class S, bool IsLeft>
struct Factor {
  using Tile = S;
  using T = typename S::Element;
  static constexpr bool runs_along_depth = IsLeft != S::is_column_major;

  const S& tile;

  /// In elements.
  __forceinline__ static unsigned offset(Place place) {
    return runs_along_depth ? S::offset(place.outer, place.k) : S::offset(place.k, place.outer);
  }

  /// At the sum of two places that have no bit in common. The swizzle of a sum is then the
  /// exclusive or of theirs, so most of a `fixed` place becomes a constant in the load instruction.
  __forceinline__ const T* at(Place own, Place fixed = {}) const {
    constexpr unsigned swizzled_bits = S::panel_bytes - 16;
    const unsigned own_bytes = offset(own) * sizeof(T);
    const unsigned fixed_bytes = offset(fixed) * sizeof(T);
    return reinterpret_cast<const T*>(reinterpret_cast<const char*>(tile.elements) +
                                      (own_bytes ^ (fixed_bytes & swizzled_bits)) +
                                      (fixed_bytes & ~swizzled_bits));
  }

  /// 16 lines that are 32 bytes deep, in the order in which `multiply_add` takes their quarters.
  __forceinline__ void load_square(unsigned (&words)[4], int own_outer, Place fixed) const {
    constexpr int per_chunk = 16 / sizeof(T);
    if constexpr (runs_along_depth || sizeof(T) == 2) {
      const int line = lane_id() % 8;
      const int fast = lane_id() / 8 % 2 * (IsLeft ? 8 : per_chunk);
      const int slow = lane_id() / 16 * (IsLeft ? per_chunk : 8);
      const Place own{own_outer + (IsLeft ? fast : slow) + (runs_along_depth ? line : 0),
                      (IsLeft ? slow : fast) + (runs_along_depth ? 0 : line)};
      hardware::load_matrices<!runs_along_depth>(words, at(own, fixed));
    } else {  // No instruction turns bytes over.
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const int outer = own_outer + (IsLeft ? n % 2 : n / 2) * 8 + lane_id() / 4;
        const int first_k = (IsLeft ? n / 2 : n % 2) * per_chunk + lane_id() % 4 * 4;
        words[n] = Vector<T, 4>::generate([&](int k) {
                     return *at({outer, first_k + k}, fixed);
                   }).parts[0];
      }
    }
  }

  /// This lane's element of 8 lines and 4 steps of the depth.
  __forceinline__ auto wide_element(int own_outer, Place fixed) const {
    const int outer = own_outer + lane_id() / 4;
    if constexpr (is_same<T, float>) {
      return hardware::round_to_tf32(*at({outer, lane_id() % 4}, fixed));
    } else {
      const int k = place_of_step<T>(lane_id() % 4) ^ place_of_step<T>(fixed.k % 16);
      return *at({outer, k}, {fixed.outer, fixed.k & -16});
    }
  }

  __forceinline__ Vector<T, 2> pair(Place own, Place fixed) const {
    return Vector<T, 2>::template load<2 * sizeof(T)>(at(own, fixed));
  }
};

/// A left factor of 16-bit floats in registers. The sums of one product are dealt to threads just
/// as the next wants its left factor, so they only have to be rounded and paired.
template <class Element, class Spread>
struct HeldFactor {
  using T = Element;
  static constexpr bool runs_along_depth = true;

  HeldFactor() = default;
  __forceinline__ explicit HeldFactor(const auto& values) {
#pragma unroll
    for (int n = 0; n < Spread::rows_per_thread * Spread::cols_per_thread / 2; ++n) {
      const int i = n / 4 / deep * 2 + n % 2;
      const int j = n / 4 % deep * 4 + n % 4 / 2 * 2;
      squares[n / 4][n % 4] =
          Vector<T, 2>::generate([&](int k) { return values(i, j + k); }).parts[0];
    }
  }

  /// The quarters of the 16 x 16 square that is this far from the warp's first.
  __forceinline__ const unsigned* square(Place fixed) const {
    return squares[fixed.outer / Spread::row_step(2) * deep + fixed.k / 16];
  }

  __forceinline__ void load_square(unsigned (&words)[4], int /*own_outer*/, Place fixed) const {
    memcpy(words, square(fixed), sizeof(words));
  }

  static constexpr int deep = Spread::cols / 16;
  unsigned squares[Spread::rows_per_thread / 2 * deep][4];
};

/// What `left_factor` returns. Only one product reads it.
template <class Element, class Spread>
struct LeftFactor : HeldFactor<Element, Spread> {
  using HeldFactor<Element, Spread>::HeldFactor;
  using Shape = SharedTile<Element, Spread::rows, Spread::cols>;
};

template <class A>
concept IsLeftFactor = requires { typename A::Shape; };

}  // namespace tiletune::detail

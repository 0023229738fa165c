// The product of two shared tiles by Hopper's warpgroups, which runs while their threads go on.
#pragma once

#include "dot.cuh"
#include "hopper.cuh"

namespace tiletune {

namespace detail {

/// Tells the tensor cores where a slice of a factor starts, and how it is laid out.
template <class S, bool IsLeft>
__forceinline__ uint64 describe(Factor<S, IsLeft> factor, int outer, int k) {
  static_assert(S::panel_bytes == widest_swizzle, "dot_async needs lines of 64 elements or more");
  constexpr uint64 to_next_panel = factor.runs_along_depth ? 16 : S::lines * S::panel_bytes;
  constexpr uint64 to_next_8_lines = 8 * S::panel_bytes;
  constexpr uint64 swizzled_in_128_bytes = 1;
  constexpr uint64 layout =
      swizzled_in_128_bytes << 62 | to_next_8_lines / 16 << 32 | to_next_panel / 16 << 16;
  const unsigned start = hardware::shared_address(factor.tile.elements) % (1 << 18) / 16;
  return layout | (start + factor.offset({outer, k}) / 8);
}

template <class Sum>
__forceinline__ void pin(Sum& sum) {
#pragma unroll
  for (float& value : sum.values) hardware::pin(value);
}

}  // namespace detail

/// Starts to add the product of two shared tiles of a 16-bit float to `sum`, a fragment of a
/// `WarpgroupTile`. The tiles are in `aligned_shared` memory. Leave all three alone until a wait.
template <class A, class B, class Sum>
__forceinline__ void dot_async(const A& a, const B& b, Sum& sum) {
  using Spread = typename Sum::Spread;
  using T = typename A::Element;
  detail::check_factors<A, B, Sum>();
  static_assert(is_16_bit_float<T> && Spread::warps_across == 1 && Spread::warps_down % 4 == 0 &&
                    B::cols % 64 == 0 && B::cols <= 256,
                "dot_async needs 16-bit floats, and a WarpgroupTile of 64 to 256 columns");
  const detail::Factor<A, true> left{a};
  const detail::Factor<B, false> right{b};
  const int first_row = (uniform_warp_id() & -4) * 16;

  detail::pin(sum);
  hardware::fence_for_products();
#pragma unroll
  for (int k = 0; k < A::cols; k += 16) {
#pragma unroll
    for (int i = 0; i < Sum::rows; i += 2) {
      hardware::start_product<T, B::cols, !left.runs_along_depth, !right.runs_along_depth>(
          &sum(i, 0), &sum(i + 1, 0), detail::describe(left, first_row + Spread::row_step(i), k),
          detail::describe(right, 0, k));
    }
  }
  hardware::commit_products();
}

/// Waits for all of this warp's calls of `dot_async` but the latest `Pending`.
template <int Pending = 0, class Sum>
__forceinline__ void wait_for_dots(Sum& sum) {
  hardware::wait_for_products<Pending>();
  detail::pin(sum);
}

/// Calls `visit(tile, values)` for each 64 columns of a `WarpgroupTile`, so that what is done with
/// the sums needs few registers beside them.
template <int Threads, int Rows, int Cols, class Sum>
__forceinline__ void for_each_strip(Region<DotSpread<Threads, Rows, Cols, 1>, both_axes> tile,
                                    const Sum& sum, auto visit) {
  using Strip = DotSpread<Threads, Rows, 64, 1>;
#pragma unroll
  for (int strip = 0; strip < Cols / 64; ++strip) {
    visit(Region<Strip, both_axes>{tile.first_row, tile.first_col + 64LL * strip},
          Fragment<typename Sum::Element, Strip, both_axes>::generate(
              [&](int i, int j) { return sum(i, strip * Strip::cols_per_thread + j); }));
  }
}

}  // namespace tiletune

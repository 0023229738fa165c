// Products by Hopper's warpgroups, which run while their threads go on.
#pragma once

#include "factors.cuh"
#include "hopper.cuh"

namespace tiletune {

namespace detail {

template <class Spread>
inline constexpr bool suits_warpgroups =
    hardware::has_warpgroups && Spread::warps_across == 1 && Spread::warps_down % 4 == 0 &&
    (Spread::cols == 32 || (Spread::cols >= 64 && Spread::cols <= 256));

/// Only 16-bit floats can be read across their depth.
template <class F>
inline constexpr bool warpgroups_read =
    sizeof(typename F::T) == 2 || (sizeof(typename F::T) == 1 && F::runs_along_depth);

/// Tells the tensor cores where the slices of a factor start, and how they are laid out.
template <class F>
class Descriptors {
  using S = typename F::Tile;
  static constexpr unsigned to_next_panel = F::runs_along_depth ? 16 : S::lines * S::panel_bytes;
  static constexpr unsigned to_next_8_lines = 8 * S::panel_bytes;
  static constexpr unsigned swizzle = S::panel_bytes == 128 ? 1 : S::panel_bytes == 64 ? 2 : 3;
  static constexpr unsigned per_chunk = 16 / sizeof(typename S::Element);

 public:
  /// The instruction reads uniform registers. After the shuffle ptxas moves one word there, and not
  /// one for each slice.
  __forceinline__ Descriptors(F factor, int first_outer) {
    hardware::require_swizzle(factor.tile.elements, to_next_8_lines);
    const unsigned start = hardware::shared_address(factor.tile.elements) % (1 << 18) / 16;
    low_ = shuffle(start + F::offset({first_outer, 0}) / per_chunk, 0);
  }

  __forceinline__ uint64 at(Place place) const {
    const unsigned low = low_ + (F::offset(place) / per_chunk + (to_next_panel / 16 << 16));
    return uint64{swizzle << 30 | to_next_8_lines / 16} << 32 | low;
  }

 private:
  unsigned low_;
};

template <class T, int Size>
__forceinline__ void pin(T (&values)[Size]) {
#pragma unroll
  for (T& value : values) hardware::pin(value);
}

/// hopper.cuh spells the instruction out for some widths. Several side by side make up the others.
template <int Cols, bool Adds, class A, class B, class Sum>
__forceinline__ void start_slice(Sum* upper, Sum* lower, auto left, const Descriptors<B>& right,
                                 Place place) {
  constexpr int width = Cols <= 96 || Cols % 64 == 0 ? Cols : Cols % 32 == 0 ? 128 : 80;
  hardware::start_product<typename A::T, typename B::T, width, Adds, !A::runs_along_depth,
                          !B::runs_along_depth>(upper, lower, left, right.at(place));
  if constexpr (width < Cols) {
    start_slice<Cols - width, Adds, A>(upper + width / 4, lower + width / 4, left, right,
                                       {place.outer + width, place.k});
  }
}

/// Unless it `Adds`, the product replaces `sum`, which need not be initialised.
template <bool Adds, int Depth, class A, class B, class Sum>
__forceinline__ void start_dot_by_warpgroups(A a, B b, Sum& sum) {
  using Spread = typename Sum::Spread;
  constexpr bool is_held = requires { a.squares; };
  const Descriptors<B> right(b, 0);
  const auto left = [&] {
    if constexpr (is_held) {
      return [&](Place place) { return a.square(place); };
    } else {
      const Descriptors<A> own(a, (threadIdx.x / warp_size % Spread::warps_down & ~3U) * 16);
      return [=](Place place) { return own.at(place); };
    }
  }();
  const auto step = [&]<bool AddsHere>(int k) {
#pragma unroll
    for (int i = 0; i < Sum::rows; i += 2) {
      start_slice<Spread::cols, AddsHere, A>(&sum(i, 0), &sum(i + 1, 0),
                                             left({Spread::row_step(i), k}), right, {0, k});
    }
  };

  if constexpr (IsLeftFactor<A>) {
#pragma unroll
    for (auto& square : a.squares) pin(square);
  } else if constexpr (is_held) {
    hardware::renew(a.squares);
  }
  if constexpr (Adds) pin(sum.values);
  hardware::fence_for_products();
  constexpr int stride = 32 / sizeof(typename A::T);
  if constexpr (!Adds) step.template operator()<false>(0);
#pragma unroll
  for (int k = Adds ? 0 : stride; k < Depth; k += stride) step.template operator()<true>(k);
  hardware::commit_products();
}

}  // namespace detail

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

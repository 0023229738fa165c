// Moving values between tiles of different layouts or widths. Every thread of the block must make
// these calls, since some go through shared memory.
#pragma once

#include "arithmetic.cuh"

namespace tiletune {

/// The two parts of a fragment that was split, for `const auto [first, second] = ...`.
template <class Values>
struct SplitFragment {
  Values first, second;
};

namespace detail {

struct HandoverBuffer;

/// Shared memory for the values of a tile `Whole`. Make one, `put` everything, and then `get`.
template <class T, class Whole, int Varying>
class Handover {
 public:
  __forceinline__ Handover() { __syncthreads(); }  // An earlier one may still be read.

  template <class From>
  __forceinline__ void put(const Fragment<T, From, Varying>& values, int first_col = 0) const {
    using Values = Fragment<T, From, Varying>;
#pragma unroll
    for (int k = 0; k < Values::size; ++k) {
      const int i = k / Values::cols;
      const int j = k % Values::cols;
      if (has<From>(i, j) && holds_first_copy<From, Varying>())
        at<From>(i, j, first_col) = values(i, j);
    }
    __syncthreads();
  }

  template <class To>
  __forceinline__ auto get(int first_col = 0) const {
    return Fragment<T, To, Varying>::generate(
        [&](int i, int j) { return has<To>(i, j) ? at<To>(i, j, first_col) : T{}; });
  }

 private:
  static constexpr bool has_rows = (Varying & row_axis) != 0;
  static constexpr bool has_cols = (Varying & col_axis) != 0;
  static constexpr int pitch = has_cols ? Whole::cols + 1 : 1;  // Spreads a column over the banks.

  template <class S>
  __forceinline__ static bool has(int i, int j) {
    return (!has_rows || S::has_row(i)) && (!has_cols || S::has_col(j));
  }

  template <class S>
  __forceinline__ static T& at(int i, int j, int first_col) {
    T* const buffer = shared<T, (has_rows ? Whole::rows : 1) * pitch, HandoverBuffer>();
    return buffer[(has_rows ? S::row(i) * pitch : 0) + (has_cols ? first_col + S::col(j) : 0)];
  }
};

enum class Route { registers, warp, shared_memory };

/// How far the second half's values are from the threads that hold the first half's.
template <class Whole, class Half>
constexpr Route route_between() {
  if (Half::vec != Whole::vec) return Route::shared_memory;
  if (Half::cols % Whole::period == 0) return Route::registers;
  if constexpr (requires { Whole::across; }) {
    if (Whole::cols <= Whole::period && Whole::across <= warp_size) return Route::warp;
  }
  return Route::shared_memory;
}

template <class S>
using HalfOf = typename S::template Resized<S::cols / 2>;
template <class S>
using TwiceOf = typename S::template Resized<S::cols * 2>;
template <class S>
using OneOfPairs = typename S::template Resized<S::cols / 2, larger(S::vec / 2, 1)>;
template <class S>
using BothOfPairs = typename S::template Resized<S::cols * 2, S::vec * 2>;

}  // namespace detail

/// The same values, in the threads where `tile` has them. Its extents must be those of their own
/// tile, along the axes where they vary.
template <class R, class T, class From, int Varying>
__forceinline__ auto rearrange(R /*tile*/, const Fragment<T, From, Varying>& values) {
  using To = typename R::Spread;
  static_assert(((Varying & row_axis) == 0 || To::rows == From::rows) &&
                    ((Varying & col_axis) == 0 || To::cols == From::cols),
                "rearrange keeps the numbers of rows and columns");
  if constexpr (detail::agree<To, From, Varying>) {
    return bit_cast<Fragment<T, To, Varying>>(values);
  } else {
    const detail::Handover<T, From, Varying> handover;
    handover.put(values);
    return handover.template get<To>();
  }
}

/// The left and the right half of the columns.
template <class T, class Whole, int Varying>
  requires((Varying & col_axis) != 0 && Whole::cols % 2 == 0)
__forceinline__ auto split_halves(const Fragment<T, Whole, Varying>& values) {
  using Half = detail::HalfOf<Whole>;
  using Part = Fragment<T, Half, Varying>;
  constexpr detail::Route route = detail::route_between<Whole, Half>();
  if constexpr (route == detail::Route::shared_memory) {
    const detail::Handover<T, Whole, Varying> handover;
    handover.put(values);
    return SplitFragment<Part>{handover.template get<Half>(),
                               handover.template get<Half>(Half::cols)};
  } else {
    const auto right = [&](int i, int j) {
      if constexpr (route == detail::Route::registers) {
        return values(i, j + Part::cols);
      } else {
        return shuffle<Whole::across>(values(i, j), Whole::thread_col() + Half::cols / Half::vec);
      }
    };
    return SplitFragment<Part>{Part::generate([&](int i, int j) { return values(i, j); }),
                               Part::generate(right)};
  }
}

template <class T, class Half, int Varying>
  requires((Varying & col_axis) != 0)
__forceinline__ auto join_halves(const Fragment<T, Half, Varying>& left,
                                 const Fragment<T, Half, Varying>& right) {
  using Whole = detail::TwiceOf<Half>;
  constexpr detail::Route route = detail::route_between<Whole, Half>();
  if constexpr (route == detail::Route::shared_memory) {
    const detail::Handover<T, Whole, Varying> handover;
    handover.put(left);
    handover.put(right, Half::cols);
    return handover.template get<Whole>();
  } else {
    return Fragment<T, Whole, Varying>::generate([&](int i, int j) {
      if constexpr (route == detail::Route::registers) {
        return j < Half::cols_per_thread ? left(i, j) : right(i, j - Half::cols_per_thread);
      } else {
        const int source = Whole::thread_col() - Half::cols / Half::vec;
        const T moved = shuffle<Whole::across>(right(i, j), source & (Whole::across - 1));
        return source < 0 ? left(i, j) : moved;
      }
    });
  }
}

/// The even and the odd columns. It moves nothing between threads.
template <class T, class Whole, int Varying>
  requires((Varying & col_axis) != 0)
__forceinline__ auto split_pairs(const Fragment<T, Whole, Varying>& values) {
  static_assert(Whole::vec >= 2,
                "split_pairs needs an even number of columns, and a 'vec' of 2 or more");
  using Part = Fragment<T, detail::OneOfPairs<Whole>, Varying>;
  return SplitFragment<Part>{Part::generate([&](int i, int j) { return values(i, 2 * j); }),
                             Part::generate([&](int i, int j) { return values(i, 2 * j + 1); })};
}

template <class T, class Half, int Varying>
  requires((Varying & col_axis) != 0)
__forceinline__ auto join_pairs(const Fragment<T, Half, Varying>& even,
                                const Fragment<T, Half, Varying>& odd) {
  return Fragment<T, detail::BothOfPairs<Half>, Varying>::generate(
      [&](int i, int j) { return (j % 2 == 0 ? even : odd)(i, j / 2); });
}

// Given a tile, each of the four gives the tile of its result, in a view half or twice as wide.

template <class S, int Varying, Placement Where>
__forceinline__ auto split_halves(Region<S, Varying, Where> tile) {
  return Region<detail::HalfOf<S>, Varying, tile.derived>{tile.first_row, tile.first_col >> 1};
}

template <class S, int Varying, Placement Where>
__forceinline__ auto join_halves(Region<S, Varying, Where> tile) {
  return Region<detail::TwiceOf<S>, Varying, tile.derived>{tile.first_row, tile.first_col * 2};
}

template <class S, int Varying, Placement Where>
__forceinline__ auto split_pairs(Region<S, Varying, Where> tile) {
  return Region<detail::OneOfPairs<S>, Varying, tile.derived>{tile.first_row, tile.first_col >> 1};
}

template <class S, int Varying, Placement Where>
__forceinline__ auto join_pairs(Region<S, Varying, Where> tile) {
  return Region<detail::BothOfPairs<S>, Varying, tile.derived>{tile.first_row, tile.first_col * 2};
}

}  // namespace tiletune

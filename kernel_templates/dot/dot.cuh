// The product of two tiles. It chooses the instruction, and moves a factor that is not where that
// wants it.
#pragma once

#include "shared_access.cuh"
#include "warp_dot.cuh"
#include "warpgroup_dot.cuh"

namespace tiletune {

/// The type in which products of `T` are summed.
template <class T>
using SumOf = Conditional<is_float<T>, Compute<T>, int>;

/// What `dot_async` returns. Without warpgroups, the product has ended by then.
template <bool MayRun>
struct StartedDot {
  static constexpr bool may_run = MayRun;
};

/// Waits for all of this warp's calls of `dot_async` but the latest `Pending`.
template <int Pending = 0, class Sum>
__forceinline__ void wait_for_dots(Sum& sum) {
  if constexpr (detail::suits_warpgroups<typename Sum::Spread> && sizeof(sum(0, 0)) == 4) {
    hardware::wait_for_products<Pending>();
    detail::pin(sum.values);
  }
}

namespace detail {

template <class A, class B, class Sum>
constexpr void check_factors() {
  using Left = typename A::Element;
  using Right = typename B::Element;
  static_assert((is_same<Left, Right> && is_float<Left>) ||
                    (sizeof(Left) == 1 && sizeof(Right) == 1 && is_float<Left> == is_float<Right> &&
                     !is_same<Left, bool> && !is_same<Right, bool>),
                "the factors of a dot must be floats of one type, 8-bit floats, or 8-bit integers");
  static_assert(A::cols == B::rows && A::rows == Sum::Spread::rows,
                "a dot needs tiles of rows x depth and depth x cols, and sums of rows x cols");
}

/// With `TrustsTiles`, plain shared tiles are taken to be as well aligned as a `FactorTile`.
template <Precision P, bool Adds, bool TrustsTiles, class A, class B, class Sum>
__forceinline__ auto start_dot(const A& a, const B& b, Sum& sum) {
  static_assert(
      InSharedMemory<B>,
      "the right factor of a dot must be a tile in shared memory; copy or store it there");
  using T = typename B::Element;
  using Spread = typename Sum::Spread;
  static_assert(
      requires { Spread::warps_down; } && Spread::vec == 2 && Sum::axes == both_axes,
      "the sums of a dot must be of a ProductTile or a DotTile");
  static_assert(is_same<typename Sum::Element, SumOf<T>>,
                "the sums of a dot are double for doubles, int for integers, and otherwise float");
  static_assert(B::cols == Spread::cols && B::rows % (sizeof(T) == 1 ? 32 : 16) == 0,
                "the right factor of a dot has the columns of the sums, and a depth that is a "
                "multiple of 16, or for 8-bit numbers 32");

  const auto start = [&]<bool IsAligned, class Left>(const Left& left) {
    using Right = Factor<B, false>;
    if constexpr (suits_warpgroups<Spread> && warpgroups_read<Left> && warpgroups_read<Right> &&
                  IsAligned && (TrustsTiles || has_factor_tile<B>)) {
      start_dot_by_warpgroups<Adds, B::rows>(left, Right{b}, sum);
      return StartedDot<true>{};
    } else {
      if constexpr (!Adds) sum = Sum::generate([](int, int) { return 0; });
      dot_by_warps<P, B::rows>(left, Right{b}, sum);
      return StartedDot<false>{};
    }
  };

  if constexpr (InSharedMemory<A>) {
    check_factors<A, B, Sum>();
    constexpr bool is_aligned = TrustsTiles || has_factor_tile<A>;
    return start.template operator()<is_aligned>(Factor<A, true>{a});
  } else if constexpr (IsLeftFactor<A>) {
    check_factors<typename A::Shape, B, Sum>();
    return start.template operator()<true>(a);
  } else {
    using Wanted = typename Spread::template Resized<B::rows * Spread::warps_across>;
    using Parked = SharedTile<T, A::Spread::rows, A::Spread::cols>;
    check_factors<Parked, B, Sum>();
    if constexpr (hardware::is_ampere && is_16_bit_float<T> && Spread::warps_across == 1 &&
                  fits<Wanted, A>) {
      return start.template operator()<true>(HeldFactor<T, Wanted>(a));
    } else {
      Parked& parked = *shared<Parked, 1, struct ParkedFactor>();
      store(parked, a);
      return start.template operator()<false>(Factor<Parked, true>{parked});
    }
  }
}

}  // namespace detail

/// Adds a product to `sum`, a fragment of a `ProductTile` or a `DotTile`. The right factor is a
/// tile in shared memory. The left is one too, or a fragment, which is converted to the right one's
/// type. Every thread of the block must make the call.
template <Precision P = Precision::full, class A, class B, AnyFragment Sum>
__forceinline__ void dot(const A& a, const B& b, Sum& sum) {
  const auto started = detail::start_dot<P, true, false>(a, b, sum);
  if constexpr (started.may_run) wait_for_dots(sum);
}

/// Returns the product, as a fragment of `tile`.
template <Precision P = Precision::full, class A, class B, class Spread, Placement Where>
[[nodiscard]] __forceinline__ auto dot(const A& a, const B& b,
                                       Region<Spread, both_axes, Where> /*tile*/) {
  Fragment<SumOf<typename B::Element>, Spread, both_axes> product;
  const auto started = detail::start_dot<P, false, false>(a, b, product);
  if constexpr (started.may_run) wait_for_dots(product);
  return product;
}

/// A fragment of a `ProductTile`, rounded to `T` and packed as the left factor of one product.
/// `dot_async` does not wait for such a product, so keep the factor until `wait_for_dots`.
template <class T, class Value, class Spread>
__forceinline__ auto left_factor(const Fragment<Value, Spread, both_axes>& values) {
  if constexpr (hardware::is_ampere && is_16_bit_float<T> && Spread::warps_across == 1) {
    return detail::LeftFactor<T, Spread>(values);
  } else {
    return values;
  }
}

namespace detail {

template <Precision P, bool Adds, class A, class B, class Sum>
__forceinline__ auto leave_running(const A& a, const B& b, Sum& sum) {
  const auto started = start_dot<P, Adds, true>(a, b, sum);
  if constexpr (!AnyFragment<A> || !started.may_run) {
    return started;
  } else {
    wait_for_dots(sum);  // A loop would refill the left factor's registers while they are read.
    return StartedDot<false>{};
  }
}

}  // namespace detail

/// Like `dot`, but on Hopper it only starts the product. Until `wait_for_dots`, leave the factors
/// alone, and use `sum` only in other calls of this. Each factor is a `FactorTile`, or a tensor
/// map's tile in `aligned_shared` memory, and the left one may come from `left_factor`.
template <Precision P = Precision::full, class A, class B, class Sum>
__forceinline__ auto dot_async(const A& a, const B& b, Sum& sum) {
  return detail::leave_running<P, true>(a, b, sum);
}

/// The same, but the product replaces what `product` held, which need not be initialised.
template <Precision P = Precision::full, class A, class B, class Product>
__forceinline__ auto assign_dot_async(const A& a, const B& b, Product& product) {
  return detail::leave_running<P, false>(a, b, product);
}

}  // namespace tiletune

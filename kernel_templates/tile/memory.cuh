// Loading and storing tiles: vectorised where the layout allows, and masked at the edges.
#pragma once

#include "access.cuh"
#include "arithmetic.cuh"

namespace tiletune {

/// A tile whose loads have been issued. Nothing waits for them until `values` is called, so a
/// kernel that fetches all its inputs first has them all in flight together.
template <class V, class R>
class Fetched {
  using Access = detail::Access<V, R>;
  using T = typename Access::T;
  using Vector = typename Access::Vector;

  static constexpr int vec = Access::vec;
  static constexpr bool is_unit = V::is_unit(Access::last);
  // Two aligned loads and a shift beat four or more narrow loads.
  static constexpr bool straddles =
      is_unit && smaller(sizeof(Vector), 16) >= 4 * Access::alignment && sizeof(Vector) >= 8;
  static constexpr int margin = straddles ? vec : 0;

 public:
  Fetched() = default;
  __forceinline__ Fetched(const V& view, R tile, T fill) {
    const Access access{view, tile};
    bool has_parts = false;
#pragma unroll
    for (int n = 0; n < Access::rows * Access::vectors; ++n) {
      const int i = n / Access::vectors;
      const int j = n % Access::vectors * vec;
      raw_[n] = Vector::generate([=](int) { return fill; });
      if (access.template has_vector<margin>(i, j))
        raw_[n] = load_whole(access.place(i, j).address, view);
      has_parts |= access.template has_part<margin>(i, j);
    }

    // Few threads are at an edge, and they come here once their whole vectors are on the way.
    if (!has_parts) return;
#pragma unroll
    for (int n = 0; n < Access::rows * Access::vectors; ++n) {
      const int i = n / Access::vectors;
      const int j = n % Access::vectors * vec;
      if (!access.template has_part<margin>(i, j)) continue;
      T elements[vec];
#pragma unroll
      for (int k = 0; k < vec; ++k) {
        const T* const address = access.place(i, j + k).address;
        elements[k] = access.contains(i, j + k) ? *address : fill;
      }
      raw_[n] = Vector::generate([&](int k) { return elements[k]; });
    }
  }

  /// As `To`: by default the element type, or float for the narrow floats.
  template <class To = Compute<T>>
  __forceinline__ auto values() const {
    Vector vectors[Access::rows * Access::vectors];
#pragma unroll
    for (int n = 0; n < Access::rows * Access::vectors; ++n) vectors[n] = raw_[n];
    return Fragment<To, typename R::Spread, R::axes>::generate([&](int i, int j) {
      return static_cast<To>(vectors[i * Access::vectors + j / vec][j % vec]);
    });
  }

 private:
  __forceinline__ static auto load_whole(const T* address, const V& view) {
    if constexpr (straddles) {
      return Straddling<Vector>::load(address);
    } else if constexpr (is_unit) {
      return Vector::template load<Access::alignment>(address);
    } else {
      return Vector::generate([&](int k) { return address[k * view.stride(Access::last)]; });
    }
  }

  Conditional<straddles, Straddling<Vector>, Vector> raw_[Access::rows * Access::vectors];
};

/// Starts to read a tile of a view. Positions outside it read as `fill`, converted to its type.
template <class V, class R, class Fill = int>
__forceinline__ auto fetch(const V& view, R tile, Fill fill = 0) {
  return Fetched<V, R>(view, tile, detail::fill_as<ElementOf<V>>(fill));
}

/// `fetch` and `values` in one.
template <class To = void, Input V, class R, class Fill = int>
__forceinline__ auto load(const V& view, R tile, Fill fill = 0) {
  return fetch(view, tile, fill)
      .template values<Conditional<is_same<To, void>, Compute<ElementOf<V>>, To>>();
}

/// Starts to bring a tile into L2, for whichever block reads it later. It holds no register.
template <class V, class R>
__forceinline__ void prefetch(const V& view, R tile) {
  using Access = detail::Access<V, R>;
  const Access access{view, tile};
#pragma unroll
  for (int n = 0; n < Access::rows * Access::vectors; ++n) {
    const int i = n / Access::vectors;
    const int j = n % Access::vectors * Access::vec;
    if (access.contains(i, j)) hardware::prefetch_to_l2(access.place(i, j).address);
  }
}

/// Writes a fragment or a scalar to the part of a tile that is inside the view, converted to the
/// element type.
template <class V, class R, class Values>
__forceinline__ void store(const V& view, R tile, const Values& values) {
  using Access = detail::Access<V, R>;
  using Spread = typename R::Spread;
  using Source = detail::Operand<Values>;
  using T = ElementOf<V>;
  static_assert(Output<V, V::rank>, "this view is an input; pass the tensor with out() or inout()");
  static_assert((Source::axes & ~R::axes) == 0,
                "the values vary along an axis that this tile lacks; tile.rows() takes a value for "
                "each row, and tile.cols() one for each column");
  static_assert(detail::fits<Spread, Values>,
                "these values come from a tile of a different shape; move them with rearrange");
  if constexpr (R::axes != both_axes) {
    if (!detail::holds_first_copy<Spread, R::axes>()) return;
  }

  const Access access{view, tile};
#pragma unroll
  for (int n = 0; n < Access::rows * Access::vectors; ++n) {
    const int i = n / Access::vectors;
    const int j = n % Access::vectors * Access::vec;
    const auto vector =
        Access::Vector::generate([&](int k) { return Source::at(values, i, j + k); });
    const auto whole = [&](T* address) {
      if constexpr (V::is_unit(Access::last)) {
        constexpr int widest = smaller(sizeof(vector), 16);
        if (Access::alignment < widest && misalignment<widest>(address) == 0)
          return vector.template store<widest>(address);
        vector.template store<Access::alignment>(address);
      } else {
#pragma unroll
        for (int k = 0; k < Access::vec; ++k) address[k * view.stride(Access::last)] = vector[k];
      }
    };
    access.visit(i, j, whole, [&](int k, T* address) { *address = vector[k]; });
  }
}

/// A 1-D tile moved back by less than a vector, so that its stores to `view` are aligned. The grid
/// must then cover `vec - 1` more elements, unless the view is known to be aligned.
template <class V, class Spread>
  requires(Spread::rank == 1)
__forceinline__ auto aligned_to(const V& view, Region<Spread, col_axis> tile) {
  constexpr int element = sizeof(typename V::Element);
  constexpr int widest = smaller(Spread::vec * element, 16);
  if constexpr (V::rank == 1 && V::is_unit(0) && larger(V::Layout::alignment, element) < widest) {
    return Region<Spread, col_axis, Placement::shifted>{
        0, tile.first_col - misalignment<widest>(view.data) / element};
  } else {
    return tile;
  }
}

/// A 2-D tile with each row moved back by less than a vector, so that rows of any length are read
/// and written in aligned vectors. The tiles of a row must cover `vec - 1` more columns. Every view
/// that it is used with, unless broadcast, must have a last stride of 1, and rows that start as
/// many elements past a multiple of `vec` as those of `view`.
template <class V, class R>
  requires(R::axes == both_axes)
__forceinline__ auto rows_aligned_to(const V& view, R tile) {
  constexpr int element = sizeof(typename V::Element);
  constexpr int vec = R::Spread::vec;
  const detail::Access<V, R> access{view, tile};
  const unsigned start = misalignment<vec * element>(view.data) / element;
  return AlignedRows<R>{
      tile, decltype(AlignedRows<R>::shifts)::generate([&](int i, int) {
        return static_cast<int>((start + static_cast<unsigned>(access.row_offset(i))) % vec);
      })};
}

}  // namespace tiletune

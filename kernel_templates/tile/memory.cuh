// Loading and storing tiles: vectorised where the layout allows, and masked at the edges.
#pragma once

#include "arithmetic.cuh"
#include "vector.cuh"
#include "view.cuh"

namespace tiletune {

namespace detail {

/// How this thread's part of a region lies in a view.
template <class V, class R>
struct Access {
  using Spread = typename R::Spread;
  using T = ElementOf<V>;
  using Index = typename V::Index;

  static constexpr bool has_rows = (R::axes & row_axis) != 0;
  static constexpr bool has_cols = (R::axes & col_axis) != 0;
  static_assert(V::rank == int{has_rows} + int{has_cols},
                "the view's rank is not the tile's; address a vector with tile.rows() or "
                "tile.cols(), and one matrix of a batch with view[i]");

  static constexpr int col_dim = V::rank - 1;
  static constexpr int vec = has_cols ? Spread::vec : 1;
  static constexpr int rows = has_rows ? Spread::rows_per_thread : 1;
  static constexpr int vectors = has_cols ? Spread::cols_per_thread / vec : 1;

  static constexpr int alignment = V::Layout::alignment;
  static constexpr bool is_wide = vec > 1 && V::is_unit(col_dim) && alignment > sizeof(T);
  /// Whether a vector is always wholly inside the view or wholly outside it.
  static constexpr bool is_whole = V::Layout::multiple % vec == 0;

  using Vector = tiletune::Vector<T, vec>;

  V view;
  R region;

  __forceinline__ Index row(int i) const {
    return static_cast<Index>(region.first_row) + Spread::row(i);
  }
  __forceinline__ Index col(int j) const {
    return static_cast<Index>(region.first_col) + Spread::col(j);
  }

  __forceinline__ bool contains(int i, int j) const {
    return (!has_rows || (Spread::has_row(i) && row(i) < view.size(0))) &&
           (!has_cols || (Spread::has_col(j) && col(j) < view.size(col_dim)));
  }

  __forceinline__ auto* address(int i, int j) const {
    // Split so that the second term is a constant, which the instruction adds for free.
    const Index first =
        (has_rows ? row(i) * view.stride(0) : 0) + (has_cols ? col(0) * view.stride(col_dim) : 0);
    return view.data + first + (Spread::col(j) - Spread::col(0)) * view.stride(col_dim);
  }

  /// Calls `whole()` if the vector at (i, j) can move at once, else `single(k)` for each of its
  /// elements that is inside the view.
  __forceinline__ void visit(int i, int j, auto whole, auto single) const {
    if constexpr (is_wide) {
      if (contains(i, is_whole ? j : j + vec - 1)) return whole();
    }
    if constexpr (!is_wide || !is_whole) {
#pragma unroll
      for (int k = 0; k < vec - int{is_wide}; ++k) {
        if (contains(i, j + k)) single(k);
      }
    }
  }

  __forceinline__ Vector load(int i, int j, T fill) const {
    auto result = Vector::generate([=](int) { return fill; });
    visit(
        i, j, [&] { result = Vector::template load<larger(alignment, sizeof(T))>(address(i, j)); },
        [&](int k) { result.set(k, *address(i, j + k)); });
    return result;
  }

  __forceinline__ void store(int i, int j, const Vector& vector) const {
    visit(
        i, j, [&] { vector.template store<larger(alignment, sizeof(T))>(address(i, j)); },
        [&](int k) { *address(i, j + k) = vector[k]; });
  }
};

}  // namespace detail

/// Reads a tile of a view as `To`: by default the element type, or float for the 16-bit floats.
/// Positions outside the view read as `fill`, converted to the element type.
template <class To = void, class V, class Spread, int Varying, class Fill = int>
__forceinline__ auto load(const V& view, Region<Spread, Varying> tile, Fill fill = 0) {
  using Access = detail::Access<V, Region<Spread, Varying>>;
  using Result = Conditional<is_same<To, void>, Compute<typename Access::T>, To>;
  const Access access{view, tile};

  // Every load is issued before any value is used, so that they are all in flight together.
  typename Access::Vector raw[Access::rows][Access::vectors];
#pragma unroll
  for (int k = 0; k < Access::rows * Access::vectors; ++k) {
    const int i = k / Access::vectors;
    const int v = k % Access::vectors;
    raw[i][v] = access.load(i, v * Access::vec, static_cast<typename Access::T>(fill));
  }
  return Fragment<Result, Spread, Varying>::generate(
      [&](int i, int j) { return static_cast<Result>(raw[i][j / Access::vec][j % Access::vec]); });
}

/// Writes a fragment or a scalar to the part of a tile that is inside the view, converted to the
/// element type.
template <class V, class Spread, int Varying, class Values>
__forceinline__ void store(const V& view, Region<Spread, Varying> tile, const Values& values) {
  using Access = detail::Access<V, Region<Spread, Varying>>;
  using Source = detail::Operand<Values>;
  static_assert(Output<V, V::rank>, "this view is an input; pass the tensor with out() or inout()");
  static_assert(is_same<typename detail::CommonSpread<Values, Fragment<int, Spread, Varying>>::Type,
                        Spread> &&
                    (Source::axes & ~Varying) == 0,
                "the values vary along an axis that this region lacks");

  // The threads of a row all hold that row's value, and one of them writes it.
  if (!Access::has_cols && Spread::col(0) != 0) return;
  if (!Access::has_rows && Spread::row(0) != 0) return;

  const Access access{view, tile};
#pragma unroll
  for (int k = 0; k < Access::rows * Access::vectors; ++k) {
    const int i = k / Access::vectors;
    const int j = k % Access::vectors * Access::vec;
    access.store(i, j,
                 Access::Vector::generate([&](int e) { return Source::at(values, i, j + e); }));
  }
}

}  // namespace tiletune

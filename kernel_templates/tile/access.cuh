// Where a thread's part of a tile lies in a view, and how widely it can be moved.
#pragma once

#include "tile.cuh"
#include "vector.cuh"
#include "view.cuh"

namespace tiletune::detail {

template <class V, class R>
struct Access {
  using Spread = typename R::Spread;
  using T = ElementOf<V>;
  using Index = typename V::Index;

  static constexpr bool has_rows = (R::axes & row_axis) != 0;
  static constexpr bool has_cols = (R::axes & col_axis) != 0;
  static constexpr bool has_chosen_rows = requires(R region) { region.chosen_rows; };
  static constexpr bool has_aligned_rows = requires(R region) { region.shifts; };

  /// How many of the view's dimensions the rows count through. The columns have the rest.
  static constexpr int row_dims = [] {
    if constexpr (requires { R::row_dims; }) {
      return R::row_dims;
    } else {
      static_assert(
          R::axes != both_axes || V::rank == 2,
          "the view's rank is not the tile's; address a vector with tile.rows() or "
          "tile.cols(), one matrix of a batch with view[i], and all with tile.folded<N>()");
      return !has_rows ? 0 : has_cols ? 1 : V::rank;
    }
  }();
  static constexpr bool is_flattened = V::rank - row_dims > 1;

  /// A power of two that divides the view's last size. A region may know a greater one.
  static constexpr int multiple = [] {
    if constexpr (requires { R::multiple; }) {
      return larger(V::Layout::multiple, R::multiple);
    } else {
      return V::Layout::multiple;
    }
  }();

  static constexpr int last = V::rank - 1;
  static constexpr int vec = has_cols ? Spread::vec : 1;
  static constexpr int rows = has_rows ? Spread::rows_per_thread : 1;
  static constexpr int vectors = has_cols ? Spread::cols_per_thread / vec : 1;

  using Vector = tiletune::Vector<T, vec>;

  /// Of each vector. Those of a flattened view start wherever the rows' length puts them.
  static constexpr int alignment =
      has_aligned_rows && V::Layout::broadcast_dims == 0 ? 16
      : R::is_shifted
          ? sizeof(T)
          : larger(smaller(V::Layout::alignment, is_flattened ? multiple * sizeof(T) : 16),
                   sizeof(T));
  /// Whether a vector that starts in a row always ends in it.
  static constexpr bool is_whole = vec == 1 || (!R::is_shifted && multiple % vec == 0);

  V view;
  R region;

  /// Where an element is, and how far along the view's last dimension.
  struct Place {
    typename V::Element* address;
    Index position;
  };

  /// A first coordinate that is far outside the view might not fit an `Index`.
  __forceinline__ static Index clamped(int64 first, int extent, Index size) {
    return static_cast<Index>(first < -extent ? -extent : first > size ? size : first);
  }

  __forceinline__ Index row(int i) const {
    if constexpr (has_chosen_rows) {
      return static_cast<Index>(region.chosen_rows(i, 0));
    } else if constexpr (R::is_anywhere) {
      return clamped(region.first_row, Spread::rows, view.template numel<0, row_dims>()) +
             Spread::row(i);
    } else {
      return static_cast<Index>(region.first_row) + Spread::row(i);
    }
  }
  __forceinline__ Index col(int i, int j) const {
    auto column = static_cast<Index>(region.first_col);
    if constexpr (R::is_anywhere)
      column = clamped(region.first_col, Spread::cols, view.template numel<row_dims>());
    column += Spread::col(j);
    if constexpr (has_aligned_rows) {
      return column - region.shifts(i, 0);
    } else {
      return column;
    }
  }

  /// `view.stride(last)`, with less for the compiler to fold.
  __forceinline__ Index step() const {
    if constexpr (V::is_unit(last) || V::is_broadcast(last)) {
      constexpr Index known = V::is_unit(last) ? 1 : 0;
      return known;
    } else {
      return view.strides[last];
    }
  }

  __forceinline__ Index row_offset(int i) const {
    return view.template offset_of<0, row_dims>(row(i));
  }

  /// Whether any of `Count` adjacent elements from (i, j) is in the view. It has no branches, so
  /// that loads under it are predicated, and go out together.
  template <int Count = 1>
  __forceinline__ bool contains(int i, int j) const {
    bool is_in = (!has_rows || Spread::has_row(i)) && (!has_cols || Spread::has_col(j));
    if constexpr (has_chosen_rows || (has_rows && R::is_anywhere)) is_in &= row(i) >= 0;
    if constexpr (has_rows && !R::is_inside) is_in &= row(i) < view.template numel<0, row_dims>();
    if constexpr (has_cols && !R::is_inside) is_in &= col(i, j) < view.template numel<row_dims>();
    if constexpr (R::is_shifted) is_in &= col(i, j) > -Count;
    return is_in;
  }

  __forceinline__ Place place(int i, int j) const {
    if constexpr (is_flattened) {
      const Index rest = view.quotient(col(i, j), last);
      const Index position = col(i, j) - rest * view.sizes[last];
      return {view.data + (row_offset(i) + view.template offset_of<row_dims, last>(rest) +
                           position * step()),
              position};
    } else if constexpr (R::is_anywhere && has_cols && !V::is_unit(last)) {
      // The offset of a first column that is outside the view might not fit an `Index`.
      return {view.data + row_offset(i) + int64{col(i, j)} * step(), col(i, j)};
    } else {
      // Split so that the second term is a constant, which the instruction adds for free.
      const Index first = row_offset(i) + (has_cols ? col(i, 0) * step() : 0);
      return {view.data + first + (Spread::col(j) - Spread::col(0)) * step(), col(i, j)};
    }
  }

  /// Whether the vector at (i, j) lies in one row, with `Margin` elements to spare on each side.
  template <int Margin = 0>
  __forceinline__ bool has_vector(int i, int j) const {
    bool is_in = contains(i, j);
    if constexpr (!is_whole || Margin > 0)
      is_in &= place(i, j).position + vec + Margin <= view.sizes[last];
    if constexpr (Margin > 0) is_in &= place(i, j).position >= Margin;
    return is_in;
  }

  /// Whether it does not, and yet has elements in the view.
  template <int Margin = 0>
  __forceinline__ bool has_part(int i, int j) const {
    return (!is_whole || Margin > 0) && (contains<vec>(i, j) & !has_vector<Margin>(i, j));
  }

  /// Calls `whole(address)` if the view has the vector at (i, j). Otherwise calls
  /// `single(k, address)` for each of its elements inside the view.
  __forceinline__ void visit(int i, int j, auto whole, auto single) const {
    if (has_vector(i, j)) whole(place(i, j).address);
    if (has_part(i, j)) {
#pragma unroll
      for (int k = 0; k < vec; ++k) {
        auto* const address = place(i, j + k).address;
        if (contains(i, j + k)) single(k, address);
      }
    }
  }
};

}  // namespace tiletune::detail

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
  /// A 1-D tile covers a view of any rank, in row-major order.
  static constexpr bool is_flattened = Spread::rank == 1 && V::rank > 1;
  static_assert(is_flattened || V::rank == int{has_rows} + int{has_cols},
                "the view's rank is not the tile's; address a vector with tile.rows() or "
                "tile.cols(), and one matrix of a batch with view[i]");

  static constexpr bool has_chosen_rows = requires(R region) { region.chosen_rows; };

  static constexpr int last = V::rank - 1;
  static constexpr int vec = has_cols ? Spread::vec : 1;
  static constexpr int rows = has_rows ? Spread::rows_per_thread : 1;
  static constexpr int vectors = has_cols ? Spread::cols_per_thread / vec : 1;

  using Vector = tiletune::Vector<T, vec>;

  /// Of each vector. Those of a flattened view start wherever the rows' length puts them.
  static constexpr int alignment =
      R::is_shifted ? sizeof(T)
                    : larger(smaller(V::Layout::alignment,
                                     is_flattened ? V::Layout::multiple * sizeof(T) : 16),
                             sizeof(T));
  /// Whether a vector that starts in a row always ends in it.
  static constexpr bool is_whole = vec == 1 || (!R::is_shifted && V::Layout::multiple % vec == 0);

  V view;
  R region;

  /// Where an element is, and how far along the view's last dimension.
  struct Place {
    typename V::Element* address;
    Index position;
  };

  __forceinline__ Index row(int i) const {
    if constexpr (has_chosen_rows) {
      return static_cast<Index>(region.chosen_rows(i, 0));
    } else {
      return static_cast<Index>(region.first_row) + Spread::row(i);
    }
  }
  __forceinline__ Index col(int j) const {
    return static_cast<Index>(region.first_col) + Spread::col(j);
  }

  __forceinline__ bool contains(int i, int j) const {
    if (has_chosen_rows && row(i) < 0) return false;
    if constexpr (R::is_inside)
      return (!has_rows || Spread::has_row(i)) && (!has_cols || Spread::has_col(j));
    return (!has_rows || (Spread::has_row(i) && row(i) < view.size(0))) &&
           (!has_cols || (Spread::has_col(j) && (!R::is_shifted || col(j) >= 0) &&
                          col(j) < (is_flattened ? view.numel() : view.size(last))));
  }

  __forceinline__ Place place(int i, int j) const {
    if constexpr (is_flattened) {
      const Index rest = view.quotient(col(j), last);
      const Index position = col(j) - rest * view.size(last);
      return {view.data + (view.template offset_of<last>(rest) + position * view.stride(last)),
              position};
    } else {
      // Split so that the second term is a constant, which the instruction adds for free.
      const Index first =
          (has_rows ? row(i) * view.stride(0) : 0) + (has_cols ? col(0) * view.stride(last) : 0);
      return {view.data + first + (Spread::col(j) - Spread::col(0)) * view.stride(last), col(j)};
    }
  }

  /// Calls `whole(address)` if the vector at (i, j) lies in one row with `Margin` elements to spare
  /// on each side. Otherwise calls `single(k, address)` for each of its elements inside the view.
  template <int Margin = 0>
  __forceinline__ void visit(int i, int j, auto whole, auto single) const {
    constexpr bool always_whole = is_whole && Margin == 0;
    if (contains(i, j)) {
      const Place first = place(i, j);
      if (always_whole || ((Margin == 0 || first.position >= Margin) &&
                           first.position + vec + Margin <= view.size(last))) {
        return whole(first.address);
      }
    }
    if constexpr (!always_whole) {
#pragma unroll
      for (int k = 0; k < vec; ++k) {
        if (contains(i, j + k)) single(k, place(i, j + k).address);
      }
    }
  }
};

}  // namespace tiletune::detail

// A strided tensor as a kernel sees it.
#pragma once

#include "numbers.cuh"

namespace tiletune {

/// What the tuner knows of a view when it compiles. Knowing it removes most of a kernel's
/// branches and 64-bit arithmetic, and most of its compile time.
template <int Alignment, int UnitDim, int Multiple, unsigned BroadcastDims, class IndexType>
struct Layout {
  /// Bytes that divide the address and every stride but the unit one.
  static constexpr int alignment = Alignment;
  /// The dimension whose stride is 1, or -1.
  static constexpr int unit_dim = UnitDim;
  /// A power of two that divides that dimension's size.
  static constexpr int multiple = Multiple;
  /// A bit for each dimension whose stride is 0.
  static constexpr unsigned broadcast_dims = BroadcastDims;
  /// `int` where every size and offset fits it with room to spare, otherwise `int64`.
  using Index = IndexType;
};

using AnyLayout = Layout<1, -1, 1, 0, int64>;

/// The tuner fills the three members in this order, whatever the layout.
template <class T, int Rank, class Known = AnyLayout>
struct View {
  T* data;
  int64 sizes[Rank];
  int64 strides[Rank];

  using Element = T;
  using Index = typename Known::Index;
  using Layout = Known;
  static constexpr int rank = Rank;

  static constexpr bool is_unit(int dim) { return dim == Known::unit_dim; }
  static constexpr bool is_broadcast(int dim) { return (Known::broadcast_dims >> dim & 1) != 0; }

  __forceinline__ Index size(int dim) const { return static_cast<Index>(sizes[dim]); }

  __forceinline__ Index stride(int dim) const {
    return is_unit(dim) ? 1 : is_broadcast(dim) ? 0 : static_cast<Index>(strides[dim]);
  }

  /// One element. Nothing checks the coordinates.
  template <class... Coordinates>
    requires(sizeof...(Coordinates) == Rank)
  __forceinline__ T& operator()(Coordinates... coordinates) const {
    Index offset = 0;
    int dim = 0;
    ((offset += static_cast<Index>(coordinates) * stride(dim++)), ...);
    return data[offset];
  }

  /// The view with its first coordinate fixed, such as one matrix of a batch.
  __forceinline__ auto operator[](int64 coordinate) const
    requires(Rank > 1)
  {
    using Rest =
        tiletune::Layout<is_unit(0) ? 1 : Known::alignment, larger(Known::unit_dim - 1, -1),
                         Known::multiple, (Known::broadcast_dims >> 1), Index>;
    View<T, Rank - 1, Rest> slice;
    slice.data = data + static_cast<Index>(coordinate) * stride(0);
#pragma unroll
    for (int dim = 1; dim < Rank; ++dim) {
      slice.sizes[dim - 1] = sizes[dim];
      slice.strides[dim - 1] = stride(dim);
    }
    return slice;
  }
};

/// The type of a view's elements, without `const`.
template <class V>
using ElementOf = Unqualified<typename V::Element>;

/// Kernel parameters: `Input<2> auto x` takes a matrix of any type and layout.
template <class V, int Rank>
concept Input = (V::rank == Rank);

template <class V, int Rank>
concept Output = Input<V, Rank> && is_same<typename V::Element, ElementOf<V>>;

}  // namespace tiletune

// Dropout whose mask follows from a seed and each element's logical position, and so is never kept.
#pragma once

#include "../tile/random.cuh"

namespace tiletune::lines {

/// A seed or an offset is a number, or a tensor of one element, which a CUDA graph can change.
__forceinline__ uint64 word_of(const auto& value) {
  if constexpr (requires { value.data; }) {
    return *value.data;
  } else {
    return value;
  }
}

/// 16 random bits for each element of a tile, so that one draw serves eight. The host has reordered
/// the view's dimensions: `Order` has a hexadecimal digit for each, the last dimension's lowest,
/// that counts the dimensions that were after it. It is 0 if they are in their own order.
template <unsigned Order, class V, class R>
__forceinline__ auto dropout_bits(RandomNumbers random, const V& view, R tile) {
  using Access = detail::Access<V, R>;
  using Values = Fragment<unsigned, typename R::Spread, both_axes>;
  const auto depth = [](int dim) {
    return Order == 0 ? V::rank - 1 - dim : static_cast<int>(Order >> 4 * (V::rank - 1 - dim) & 15);
  };
  auto logical = bit_cast<View<char, V::rank, Layout<1, -1, 1, 0, typename V::Index>>>(view);
#pragma unroll
  for (int dim = 0; dim < V::rank; ++dim) {
    logical.strides[dim] = 1;
#pragma unroll
    for (int other = 0; other < V::rank; ++other)
      logical.strides[dim] *= depth(other) < depth(dim) ? view.sizes[other] : 1;
  }

  // So many neighbours in a thread are known to share a draw.
  constexpr int run = (Order & 15) != 0 ? 1
                      : V::rank == 1    ? smaller(Access::vec, 8)
                                        : smaller(smaller(Access::vec, 8), V::Layout::multiple);
  const Access access{view, tile};
  Values values;
#pragma unroll
  for (int first = 0; first < Values::size; first += run) {
    const int i = first / Values::cols;
    const int j = first % Values::cols;
    const uint64 at =
        access.contains(i, j)
            ? logical.template offset_of<0, Access::row_dims>(access.row(i)) +
                  logical.template offset_of<Access::row_dims, V::rank>(access.col(i, j))
            : 0;
    const RandomNumbers::Draw drawn = random.draw(at / 8);
#pragma unroll
    for (int k = 0; k < run; ++k) {
      const int n = static_cast<int>(at % 8) / run * run + k;
      values.values[first + k] = drawn[n / 2] >> n % 2 * 16 & 0xffff;
    }
  }
  return values;
}

/// A product and not a choice, so that a NaN stays, as in PyTorch.
template <class T>
__forceinline__ T dropped(T x, double chance, unsigned bits) {
  const auto threshold = static_cast<unsigned>(rintf(static_cast<float>(chance) * 65536));
  const T gain = chance < 1 ? 1 / static_cast<T>(1 - chance) : 0;
  return x * (bits < threshold ? 0 : gain);
}

}  // namespace tiletune::lines

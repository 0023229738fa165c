#include "ops/shapes.h"

namespace tiletune::ops {
namespace {

/// Outermost first, by the first tensor that is not broadcast. Sizes of 1 are left out, but `dim`.
Dims memory_order(std::span<const TensorView> tensors, int dim) {
  Dims order;
  for (int other = 0; other < tensors[0].rank(); ++other) {
    if (other == dim || tensors[0].size(other) != 1) order.push_back(other);
  }
  for (const TensorView& tensor : tensors) {
    const auto step = [&](std::int64_t other) { return std::abs(tensor.strides()[other]); };
    if (tensor.is_contiguous()) break;
    if (std::ranges::count(order, 0, step) > 0) continue;
    std::ranges::sort(order, {},
                      [&](std::int64_t other) { return std::pair(-step(other), other); });
    break;
  }
  return order;
}

}  // namespace

Dims contiguous_strides(const Dims& sizes) {
  return TensorView(nullptr, DType::uint8, sizes).strides();
}

Dims with(Dims dims, int dim, std::int64_t value) {
  dims[dim] = value;
  return dims;
}

Dims inserted(Dims dims, int dim, std::int64_t value) {
  dims.push_back(value);
  std::rotate(dims.begin() + dim, dims.end() - 1, dims.end());
  return dims;
}

Dims with_last_two_swapped(Dims dims) {
  std::swap(dims[dims.size() - 2], dims[dims.size() - 1]);
  return dims;
}

Dims without(const Dims& dims, int dim) {
  Dims rest;
  for (int other = 0; other < dims.size(); ++other) {
    if (other != dim) rest.push_back(dims[other]);
  }
  return rest;
}

TensorView at_least_1d(const TensorView& tensor) {
  return tensor.rank() == 0 ? tensor.flattened() : tensor;
}

TensorView unsqueezed(const TensorView& tensor, int dim) {
  const auto inserted = [dim](Dims dims) {
    dims.push_back(1);
    std::rotate(dims.begin() + dim, dims.end() - 1, dims.end());
    return dims;
  };
  return tensor.as_strided(inserted(tensor.sizes()), inserted(tensor.strides()));
}

TensorView narrowed(const TensorView& tensor, int dim, std::int64_t start, std::int64_t length) {
  return tensor.as_strided(with(tensor.sizes(), dim, length), tensor.strides(),
                           tensor.numel() == 0 || length == 0 ? 0 : start * tensor.stride(dim));
}

TensorView selected(const TensorView& tensor, std::int64_t coordinate) {
  return narrowed(tensor, 0, coordinate, 1)
      .as_strided(without(tensor.sizes(), 0), without(tensor.strides(), 0));
}

TensorView selected(const TensorView& tensor, int dim, std::int64_t coordinate) {
  return selected(with_dim_moved(tensor, dim, 0), coordinate);
}

TensorView permuted(const TensorView& tensor, const Dims& order) {
  Dims sizes;
  Dims strides;
  for (const std::int64_t dim : order) {
    sizes.push_back(tensor.size(static_cast<int>(dim)));
    strides.push_back(tensor.stride(static_cast<int>(dim)));
  }
  return tensor.as_strided(sizes, strides);
}

TensorView with_dim_moved(const TensorView& tensor, int from, int to) {
  const auto moved = [=](const Dims& dims) {
    return inserted(without(dims, from), to, dims[from]);
  };
  return tensor.as_strided(moved(tensor.sizes()), moved(tensor.strides()));
}

TensorView transposed(const TensorView& matrices) {
  return matrices.as_strided(with_last_two_swapped(matrices.sizes()),
                             with_last_two_swapped(matrices.strides()));
}

std::optional<TensorView> reshaped(const TensorView& tensor, const Dims& sizes) {
  Dims strides = contiguous_strides(sizes);
  if (tensor.is_contiguous()) return tensor.as_strided(sizes, strides);

  // From the innermost out. `left` elements, `stride` apart, of the old dimensions are yet to
  // place.
  int old = tensor.rank() - 1;
  std::int64_t left = 1;
  std::int64_t stride = 0;
  for (int dim = sizes.size() - 1; dim >= 0; --dim) {
    for (; left % sizes[dim] != 0; left *= tensor.size(old--)) {
      if (left == 1) stride = tensor.stride(old);
      if (tensor.size(old) != 1 && tensor.stride(old) != stride * left) return std::nullopt;
    }
    strides[dim] = stride;
    stride *= sizes[dim];
    left /= sizes[dim];
  }
  return tensor.as_strided(sizes, strides);
}

std::pair<Dims, Dims> with_fewest_dims(const Dims& sizes, const Dims& strides) {
  MergedDims dims;
  for (int dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 1 && dim < sizes.size() - 1) continue;
    dims.add(dim, sizes[dim],
             [&](int outer) { return strides[outer] == strides[dim] * sizes[dim]; });
  }
  return {dims.sizes, dims.strides_from(strides)};
}

int merge_around(std::span<TensorView> tensors, int dim) {
  MergedDims merged;
  int place = 0;
  for (const std::int64_t next : memory_order(tensors, dim)) {
    const auto inner = static_cast<int>(next);
    if (inner == dim) place = merged.sizes.size();
    merged.add(inner, tensors[0].size(inner), [&](int outer) {
      return inner != dim && outer != dim &&
             std::ranges::all_of(tensors, [&](const TensorView& tensor) {
               return tensor.stride(outer) == tensor.stride(inner) * tensor.size(inner);
             });
    });
  }
  for (TensorView& tensor : tensors)
    tensor = tensor.as_strided(with(merged.sizes, place, tensor.size(dim)),
                               merged.strides_from(tensor.strides()));
  return place;
}

}  // namespace tiletune::ops

#include "ops/lines/arrangement.h"

#include "ops/shapes.h"

namespace tiletune::ops::lines {
namespace {

/// Outermost first, without the sizes of 1. A broadcast dimension counts as far out.
Dims order_in_memory(const TensorView& tensor) {
  Dims order;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.sizes()[dim] != 1) order.push_back(dim);
  }
  if (tensor.is_contiguous()) return order;
  std::ranges::sort(order, {}, [&](std::int64_t dim) {
    const std::int64_t step = std::abs(tensor.strides()[static_cast<int>(dim)]);
    return std::pair(step == 0 ? INT64_MIN : -step, dim);
  });
  return order;
}

/// What `rows_aligned_to` in the tile library asks for, where it would gain anything.
bool are_in_phase(std::span<const TensorView> tensors) {
  const int vec = widest_vec(tensors[0].dtype());
  const auto is_exempt = [](const TensorView& tensor) {
    return tensor.numel() == 0 || std::ranges::count(tensor.strides(), 0) > 0;
  };
  // For each stride and then for the address, what is left over from whole vectors.
  const auto phases = [=](const TensorView& tensor) {
    Dims left = tensor.strides();
    left[left.size() - 1] = static_cast<std::int64_t>(
        reinterpret_cast<std::uintptr_t>(tensor.data()) / size_of(tensor.dtype()));
    for (std::int64_t& value : left) value &= vec - 1;
    return left;
  };
  const Dims wanted = phases(tensors[0]);
  return std::ranges::max(wanted) != 0 && !is_exempt(tensors[0]) &&
         std::ranges::all_of(tensors, [&](const TensorView& tensor) {
           return is_exempt(tensor) || (tensor.stride(-1) == 1 && phases(tensor) == wanted);
         });
}

}  // namespace

TensorView repeated(const TensorView& tensor, DimSet missing, const Dims& sizes) {
  Dims strides;
  for (int dim = 0, own = 0; dim < sizes.size(); ++dim) {
    strides.push_back(has(missing, dim) ? 0 : tensor.strides()[own]);
    if (!has(missing, dim) || tensor.rank() == sizes.size()) ++own;
  }
  return tensor.as_strided(sizes, strides);
}

int widest_vec(DType dtype) { return std::min(16 / size_of(dtype), 8); }

Arrangement::Arrangement(std::span<TensorView> tensors, DimSet along) {
  const Dims order = order_in_memory(tensors[0]);
  const bool is_rows = order.empty() || has(along, static_cast<int>(order[order.size() - 1]));
  axis_ = is_rows ? 1 : 0;

  MergedDims merged;
  for (const bool in_columns : {false, true}) {
    row_dims_ = merged.sizes.size();
    for (const std::int64_t dim : order) {
      const int inner = static_cast<int>(dim);
      if ((has(along, inner) == is_rows) != in_columns) continue;
      merged.add(inner, tensors[0].sizes()[inner], [&](int outer) {
        return merged.sizes.size() > row_dims_ &&
               std::ranges::all_of(tensors, [&](const TensorView& tensor) {
                 return tensor.numel() == 0 ||
                        tensor.strides()[outer] == tensor.strides()[inner] * tensor.sizes()[inner];
               });
      });
    }
  }

  for (TensorView& tensor : tensors) {
    if (tensor.numel() == 0) continue;
    tensor = order.empty() ? tensor.as_strided({1}, {1})
                           : tensor.as_strided(merged.sizes, merged.strides_from(tensor.strides()));
  }
  in_phase_ = is_rows && merged.sizes.size() == row_dims_ + 1 && are_in_phase(tensors);
}

TensorView Arrangement::per_line(const TensorView& tensor) const {
  if (tensor.numel() == 0) return tensor;
  const auto kept = [&](const Dims& dims) {
    const std::span all(dims.begin(), dims.end());
    return Dims(axis_ == 1 ? all.first(row_dims_) : all.subspan(row_dims_));
  };
  return tensor.as_strided(kept(tensor.sizes()), kept(tensor.strides()));
}

}  // namespace tiletune::ops::lines

#include "ops/lines/arrangement.h"

#include "ops/shapes.h"

namespace tiletune::ops::lines {
namespace {

bool is_arranged(const Argument& argument) {
  return argument.is_tensor() && !is_absent(argument.tensor);
}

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
bool are_in_phase(std::span<const Argument> arguments) {
  const TensorView& first = arguments[0].tensor;
  const int vec = widest_vec(first.dtype());
  const auto is_exempt = [](const TensorView& tensor) {
    return std::ranges::count(tensor.strides(), 0) > 0;
  };
  // For each stride and then for the address, what is left over from whole vectors.
  const auto phases = [=](const TensorView& tensor) {
    Dims left = tensor.strides();
    left[left.size() - 1] = static_cast<std::int64_t>(
        reinterpret_cast<std::uintptr_t>(tensor.data()) / size_of(tensor.dtype()));
    for (std::int64_t& value : left) value &= vec - 1;
    return left;
  };
  const Dims wanted = phases(first);
  return std::ranges::max(wanted) != 0 && !is_exempt(first) &&
         std::ranges::all_of(arguments, [&](const Argument& one) {
           return !is_arranged(one) || is_exempt(one.tensor) ||
                  (one.tensor.stride(-1) == 1 && phases(one.tensor) == wanted);
         });
}

}  // namespace

DimSet dim_set(const Checks& check, const Dims& dims, int rank) {
  DimSet set = 0;
  for (const std::int64_t given : dims) {
    const int dim = check.dimension(given, rank);
    if (has(set, dim))
      check.fail("dim is {}, which names dimension {} twice", to_string(dims), dim);
    set |= 1U << dim;
  }
  return set;
}

Dims listed(DimSet set) {
  Dims dims;
  for (int dim = 0; set >> dim != 0; ++dim) {
    if (has(set, dim)) dims.push_back(dim);
  }
  return dims;
}

Dims sizes_across(const Dims& sizes, DimSet along, bool keeps_dims) {
  Dims across;
  for (int dim = 0; dim < sizes.size(); ++dim) {
    if (keeps_dims || !has(along, dim)) across.push_back(has(along, dim) ? 1 : sizes[dim]);
  }
  return across;
}

TensorView repeated(const TensorView& tensor, DimSet missing, const Dims& sizes) {
  Dims strides;
  for (int dim = 0, own = 0; dim < sizes.size(); ++dim) {
    strides.push_back(has(missing, dim) ? 0 : tensor.strides()[own]);
    if (!has(missing, dim) || tensor.rank() == sizes.size()) ++own;
  }
  return tensor.as_strided(sizes, strides);
}

int widest_vec(DType dtype) { return std::min(16 / size_of(dtype), 8); }

Arrangement::Arrangement(std::span<Argument> all, DimSet along) {
  const Dims order = order_in_memory(all[0].tensor);
  is_rows_ = order.empty() || has(along, static_cast<int>(order[order.size() - 1]));

  MergedDims merged;
  for (const bool in_columns : {false, true}) {
    row_dims_ = merged.sizes.size();
    for (const std::int64_t dim : order) {
      const int inner = static_cast<int>(dim);
      if ((has(along, inner) == is_rows_) != in_columns) continue;
      const std::int64_t size = all[0].tensor.sizes()[inner];
      merged.add(inner, size, [&](int outer) {
        return merged.sizes.size() > row_dims_ &&
               std::ranges::all_of(all, [&](const Argument& one) {
                 return !is_arranged(one) ||
                        one.tensor.strides()[outer] == one.tensor.strides()[inner] * size;
               });
      });
    }
  }

  for (Argument& one : all) {
    if (!is_arranged(one)) continue;
    one.tensor = order.empty() ? one.tensor.as_strided({1}, {1})
                               : one.tensor.as_strided(merged.sizes,
                                                       merged.strides_from(one.tensor.strides()));
  }
}

TensorView Arrangement::edge_of(const TensorView& arranged, bool is_per_line) const {
  const auto kept = [&](const Dims& dims) {
    const std::span every(dims.begin(), dims.end());
    return Dims(is_rows_ == is_per_line ? every.first(row_dims_) : every.subspan(row_dims_));
  };
  return arranged.as_strided(kept(arranged.sizes()), kept(arranged.strides()));
}

void Arrangement::finish(ArgumentList& arguments, unsigned per_line, bool may_shift) const {
  const std::span<Argument> all = arguments.all();
  const bool in_phase =
      may_shift && is_rows_ && all[0].tensor.rank() == row_dims_ + 1 && are_in_phase(all);
  for (int i = 0; per_line >> i != 0; ++i) {
    if (has(per_line, i) && is_arranged(all[i])) all[i].tensor = edge_of(all[i].tensor);
  }
  for (const int value : {int{is_rows_}, row_dims_, int{in_phase}})
    arguments.add(Scalar(value), Argument::Role::keyed);
}

void arrange(ArgumentList& arguments, DimSet along, unsigned per_line) {
  Arrangement(arguments.all(), along).finish(arguments, per_line, true);
}

}  // namespace tiletune::ops::lines

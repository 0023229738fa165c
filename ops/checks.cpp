#include "ops/checks.h"

#include "ops/overlap.h"

namespace tiletune::ops {

void Checks::is_computable(std::string_view name, DType dtype) const {
  if (is_floating(dtype) && size_of(dtype) == 1)
    fail("{} is {}, which only conversions and your own kernels take", name, name_of(dtype));
}

void Checks::is_float(std::string_view name, const TensorView& tensor) const {
  is_computable(name, tensor.dtype());
  if (!is_floating(tensor.dtype()))
    fail("{} is {}, and must have a floating-point type", name, name_of(tensor.dtype()));
}

void Checks::is_like(std::string_view name, const TensorView& tensor, DType dtype,
                     const Dims& sizes) const {
  if (tensor.dtype() != dtype || tensor.sizes() != sizes) {
    fail("{} is {}{}, and must be {}{}", name, name_of(tensor.dtype()), to_string(tensor.sizes()),
         name_of(dtype), to_string(sizes));
  }
}

void Checks::is_apart(
    std::string_view name, const TensorView& output,
    std::initializer_list<std::pair<std::string_view, const TensorView&>> inputs) const {
  has_distinct_elements(output);
  for (const auto& [other, input] : inputs) {
    if (overlap(output, input)) fail("{} overlaps {}", name, other);
  }
}

void Checks::has_sizes(std::string_view name, const TensorView& tensor, const Dims& sizes) const {
  if (tensor.sizes() != sizes)
    fail("{} has sizes {}, and must have {}", name, to_string(tensor.sizes()), to_string(sizes));
}

void Checks::is_mapped_from(
    std::string_view name, const TensorView& output,
    std::initializer_list<std::pair<std::string_view, const TensorView&>> inputs) const {
  has_distinct_elements(output);
  for (const auto& [other, input] : inputs) {
    has_sizes(name, output, input.sizes());
    is_apart_or_same(output, other, input);
  }
}

void Checks::matches_input(std::string_view name, const TensorView& tensor,
                           const TensorView& input) const {
  if (tensor.dtype() != input.dtype() || tensor.sizes() != input.sizes()) {
    fail("{} is {}{}, and must be like input, {}{}", name, name_of(tensor.dtype()),
         to_string(tensor.sizes()), name_of(input.dtype()), to_string(input.sizes()));
  }
}

void Checks::is_apart_or_same(const TensorView& output, std::string_view name,
                              const TensorView& input) const {
  const bool same =
      output.data() == input.data() && size_of(output.dtype()) == size_of(input.dtype()) &&
      output.sizes() == input.sizes() &&
      (output.strides() == input.strides() || (output.is_contiguous() && input.is_contiguous()));
  if (!same && overlap(output, input)) fail("output partly overlaps {}", name);
}

void Checks::has_distinct_elements(const TensorView& output) const {
  if (!output.is_contiguous() && overlaps_itself(output)) {
    fail("output overlaps itself: it has sizes {} and strides {}", to_string(output.sizes()),
         to_string(output.strides()));
  }
}

int Checks::dimension(std::int64_t dim, int rank) const {
  rank = std::max(rank, 1);
  if (dim < -rank || dim >= rank)
    fail("dim is {}, and must be from {} to {}", dim, -rank, rank - 1);
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

}  // namespace tiletune::ops

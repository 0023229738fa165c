// The shapes of an elementwise call: broadcasting, and ordering and merging dimensions. All of this
// runs on every call, so nothing here allocates.
#pragma once

#include <span>

#include "ops/argument_list.h"
#include "ops/checks.h"
#include "tiletune/fused.h"

namespace tiletune::ops {

bool broadcasts_to(const Dims& from, const Dims& to);

/// Along dimension `dim` of `sizes`, to which the tensor is broadcast.
std::int64_t broadcast_stride(const TensorView& tensor, const Dims& sizes, int dim);
Dims broadcast_strides(const TensorView& tensor, const Dims& sizes);
inline TensorView broadcast_to(const TensorView& tensor, const Dims& sizes) {
  return tensor.as_strided(sizes, broadcast_strides(tensor, sizes));
}

/// The sizes to which all the inputs broadcast.
Dims broadcast_sizes(const Checks& check, std::span<const Value> inputs);

/// Dense strides that keep the inputs' order of dimensions, the earliest input deciding.
Dims result_strides(const Dims& sizes, std::span<const Value> inputs);

/// The outputs and then the inputs, as a kernel's arguments. The tensors get the same sizes, with
/// as few dimensions as all their strides allow, in the order of the first output's memory.
class Iteration {
 public:
  Iteration(const Checks& check, std::span<const Value> inputs,
            std::span<const TensorView> outputs);

  std::span<const Argument> arguments() const { return arguments_.all(); }

 private:
  void arrange(std::span<const Value> inputs, std::span<const TensorView> outputs);

  ArgumentList arguments_;
};

}  // namespace tiletune::ops

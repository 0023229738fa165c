// What the operators that reduce some dimensions of a tensor share.
#pragma once

#include "ops/lines/arrangement.h"
#include "ops/record/record.h"
#include "tiletune/lines.h"

namespace tiletune::ops {

/// The dimensions that a call reduces, checked.
class ReducedDims {
 public:
  /// No `dims` means all of them.
  ReducedDims(const Checks& check, const Dims& input_sizes, const Dims& dims);

  lines::DimSet along() const { return along_; }

  /// The sizes of the result, with or without a 1 for each reduced dimension.
  Dims result_sizes(bool keepdim) const;
  /// How many elements go into each of the result's.
  std::int64_t count() const;
  /// A tensor with the result's sizes, repeated to the input's.
  TensorView spread(const TensorView& result) const;

  /// Throws unless the output has the result's sizes, in either form, and lies apart from the
  /// input.
  void check_output(const TensorView& input, const TensorView& output) const;
  /// Throws if a reduced dimension is empty, as an operator that picks one element must.
  void check_has_elements() const;

  /// Both checks, for an operator that gives an element of each line and its place.
  void check_choice(const TensorView& input, const TensorView& values,
                    const TensorView& indices) const;

  /// Runs a kernel that takes the input, and an element for each of its lines.
  void run(const LineKernel& kernel, const TensorView& input, const TensorView& output,
           Stream stream) const;

 private:
  Checks check_;
  Dims sizes_;
  lines::DimSet along_;
};

/// Sums `input` over the dimensions along which `output` broadcasts to it: the gradient of a
/// broadcast.
void sum_to_size(const TensorView& input, const TensorView& output, Stream stream);

/// The result of a record with the parameters `input`, `dim` (a list) and `keepdim`.
TensorView reduced_result(const Call& call, DType dtype);

/// Of an operator that gives an element of each line and its place, and the rule for its results.
inline constexpr std::string_view choice_signature =
    "(Tensor input, Dim dim, bool keepdim=False, *, out) -> values, indices";
Results chosen_values_and_indices(const Call& call);

/// The type in which the statistics of a tensor are kept.
inline DType statistics_type(DType dtype) {
  return dtype == DType::float64 ? dtype : DType::float32;
}

/// The parameter `dtype`, or else PyTorch's rule for sums: those of integers are int64.
inline DType type_of_sum(const Call& call) {
  const DType input = call["input"].dtype();
  return call.get_or("dtype", is_floating(input) ? input : DType::int64);
}

}  // namespace tiletune::ops

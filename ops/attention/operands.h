// The tensors of one call of attention, checked, and in the form that its kernels take.
#pragma once

#include "ops/argument_list.h"
#include "ops/checks.h"
#include "tiletune/attention.h"

namespace tiletune::ops::attending {

/// The arguments of attention's kernels. The forward pass ends at `logsumexp`, and the mask's
/// gradient has its parts in the place of `grad_query`.
namespace slot {
enum : std::uint8_t {
  query,
  key,
  value,
  mask,
  device_seed,
  scale,
  dropout_p,
  seed,
  offset,
  is_causal,
  scales_first,
  has_dropout,
  output,
  logsumexp,
  grad_output,
  grad_query,
  grad_key,
  grad_value,
};
}  // namespace slot

inline constexpr std::int64_t largest_head = 256;

/// The output's sizes, to which the batch dimensions of the three tensors broadcast.
Dims output_sizes(const Checks& check, const TensorView& query, const TensorView& key,
                  const TensorView& value, bool enable_gqa);

inline DType logsumexp_type(DType output) { return std::max(output, DType::float32); }

/// Every tensor has the output's rank, or 3 if that is more, and is broadcast to its batch. Only
/// the keys and the values may have fewer heads.
class Operands {
 public:
  Operands(const Checks& check, const TensorView& given_query, const TensorView& given_key,
           const TensorView& given_value, const AttentionOptions& options,
           const TensorView& given_output, const std::optional<TensorView>& given_logsumexp);

  /// With leading sizes of 1, up to the rank of the others.
  TensorView padded(TensorView tensor) const;

  /// Adds the arguments up to `slot::logsumexp`. The last two have the role `of_results`.
  void list(ArgumentList& arguments, Argument::Role of_results) const;

  TensorView query, key, value, output;
  std::optional<TensorView> mask;
  /// Each of its matrices is one row.
  std::optional<TensorView> logsumexp;

 private:
  const AttentionOptions& options_;
  int rank_;
};

}  // namespace tiletune::ops::attending

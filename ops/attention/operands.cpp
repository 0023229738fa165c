#include "ops/attention/operands.h"

#include <bit>
#include <cmath>

#include "ops/elementwise/iteration.h"
#include "ops/shapes.h"

namespace tiletune::ops::attending {
namespace {

// Coordinates are 32-bit in the kernels, and tiles may overhang.
constexpr std::int64_t longest_sequence = 1 << 30;

/// Counted from the end, and 1 for a dimension that the tensor lacks.
std::int64_t size_from_end(const TensorView& tensor, int dim) {
  return -dim > tensor.rank() ? 1 : tensor.size(dim);
}

TensorView expanded_to(const TensorView& tensor, const Dims& sizes) {
  return tensor.as_strided(sizes, broadcast_strides(tensor, sizes));
}

void check_inputs(const Checks& check, const TensorView& query, const TensorView& key,
                  const TensorView& value, const AttentionOptions& options) {
  check.is_float("query", query);
  if (key.dtype() != query.dtype() || value.dtype() != query.dtype()) {
    check.fail("query, key and value are {}, {} and {}, and must have one type",
               name_of(query.dtype()), name_of(key.dtype()), name_of(value.dtype()));
  }
  if (key.size(-1) != query.size(-1))
    check.fail("key has the head size {}, and must have query's, {}", key.size(-1), query.size(-1));
  if (value.size(-2) != key.size(-2))
    check.fail("value has the length {}, and must have key's, {}", value.size(-2), key.size(-2));
  for (const auto& [name, tensor] :
       {std::pair{"query", &query}, {"key", &key}, {"value", &value}}) {
    if (tensor->size(-1) > largest_head)
      check.fail("{} has the head size {}, and may have {} at most", name, tensor->size(-1),
                 largest_head);
    if (tensor->size(-2) > longest_sequence)
      check.fail("{} has the length {}, and may have 2^30 at most", name, tensor->size(-2));
  }
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1))
    check.fail("dropout_p is {}, and must be from 0 to 1", options.dropout_p);
  if (const auto& seed = options.device_seed;
      seed && (seed->dtype() != DType::int64 || seed->numel() != 1))
    check.fail("device_seed must be one int64");
}

}  // namespace

Dims output_sizes(const Checks& check, const TensorView& query, const TensorView& key,
                  const TensorView& value, bool enable_gqa) {
  const auto refuse = [&](std::string_view why) {
    check.fail("query, key and value have the sizes {}, {} and {}, {}", to_string(query.sizes()),
               to_string(key.sizes()), to_string(value.sizes()), why);
  };
  if (std::min({query.rank(), key.rank(), value.rank()}) < 2)
    refuse("and each needs two dimensions or more");
  Dims sizes;
  for (int dim = -std::max({query.rank(), key.rank(), value.rank()}); dim < -2; ++dim) {
    std::int64_t size = size_from_end(query, dim);
    for (const std::int64_t own : {size_from_end(key, dim), size_from_end(value, dim)}) {
      if (own == size || own == 1 || (dim == -3 && enable_gqa)) continue;
      if (size != 1)
        refuse(dim == -3 ? "whose heads differ; to group them, set enable_gqa"
                         : "whose batches do not broadcast");
      size = own;
    }
    sizes.push_back(size);
  }
  sizes.push_back(query.size(-2));
  sizes.push_back(value.size(-1));
  return sizes;
}

Operands::Operands(const Checks& check, const TensorView& given_query, const TensorView& given_key,
                   const TensorView& given_value, const AttentionOptions& options,
                   const TensorView& given_output, const std::optional<TensorView>& given_logsumexp)
    : options_(options), rank_(std::max(given_output.rank(), 3)) {
  const Dims sizes = output_sizes(check, given_query, given_key, given_value, options.enable_gqa);
  check_inputs(check, given_query, given_key, given_value, options);
  check.is_like("output", given_output, given_query.dtype(), sizes);
  output = padded(given_output);
  query = expanded_to(given_query, with(output.sizes(), rank_ - 1, given_query.size(-1)));

  const auto with_own_heads = [&](std::string_view name, const TensorView& tensor) {
    const std::int64_t heads = size_from_end(tensor, -3);
    if (heads != query.size(-3) && (heads == 0 || query.size(-3) % heads != 0))
      check.fail("{} has {} heads, which must divide query's {}", name, heads, query.size(-3));
    Dims own = with(output.sizes(), rank_ - 3, heads);
    own[rank_ - 2] = tensor.size(-2);
    own[rank_ - 1] = tensor.size(-1);
    return expanded_to(tensor, own);
  };
  key = with_own_heads("key", given_key);
  value = with_own_heads("value", given_value);

  if (const auto& given = options.attn_mask) {
    if (given->dtype() != DType::boolean && !is_floating(given->dtype()))
      check.fail("attn_mask is {}, and must be bool or a float", name_of(given->dtype()));
    check.is_computable("attn_mask", given->dtype());
    if (const Dims scores = with(sizes, sizes.size() - 1, key.size(-2));
        !broadcasts_to(given->sizes(), scores)) {
      check.fail("attn_mask has sizes {}, and must broadcast to {}", to_string(given->sizes()),
                 to_string(scores));
    }
    mask = expanded_to(*given, with(output.sizes(), rank_ - 1, key.size(-2)));
  }
  if (given_logsumexp) {
    check.is_like("logsumexp", *given_logsumexp, logsumexp_type(query.dtype()),
                  without(sizes, sizes.size() - 1));
    logsumexp = padded(unsqueezed(*given_logsumexp, given_logsumexp->rank() - 1));
  }
}

TensorView Operands::padded(TensorView tensor) const {
  while (tensor.rank() < rank_) tensor = unsqueezed(tensor, 0);
  return tensor;
}

void Operands::list(ArgumentList& arguments, Argument::Role of_results) const {
  using enum Argument::Role;
  const TensorView absent(nullptr, DType::boolean, {0});
  const bool drops = options_.dropout_p > 0;
  const double scale =
      options_.scale.value_or(1 / std::sqrt(static_cast<double>(std::max(query.size(-1), 1L))));
  const bool is_biased = mask && mask->dtype() != DType::boolean;

  for (const TensorView* tensor : {&query, &key, &value}) arguments.add(in, *tensor);
  arguments.add(in, mask.value_or(absent));
  arguments.add(in, drops && options_.device_seed ? options_.device_seed->flattened() : absent);
  arguments.add(scale);
  arguments.add(options_.dropout_p);
  arguments.add(std::bit_cast<std::int64_t>(options_.seed));
  arguments.add(std::bit_cast<std::int64_t>(options_.offset));
  // The largest product is the largest score only if the scale is positive.
  for (const bool flag :
       {options_.is_causal, is_biased || size_of(query.dtype()) > 2 || !(scale > 0x1p-100), drops})
    arguments.add(Scalar(flag ? 1 : 0), keyed);
  arguments.add(of_results, output);
  arguments.add(of_results, logsumexp.value_or(absent));

  // Their rows are as long as the sequences, and so change their alignment with every length.
  arguments.all()[slot::logsumexp].has_any_alignment = true;
  arguments.all()[slot::mask].has_any_alignment =
      mask && (query.size(-2) <= 64 || mask->size(-1) % 16 != 0);
}

}  // namespace tiletune::ops::attending

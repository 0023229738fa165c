#include "tiletune/attention.h"

#include "ops/attention/operands.h"
#include "ops/attention/plans.h"
#include "ops/fill.h"
#include "ops/reduced_dims.h"
#include "ops/staging.h"

namespace tiletune {
namespace ops::attending {
namespace {

// So many rows of keys, in all, give a large GPU enough blocks.
constexpr std::int64_t enough_key_rows = 16384;
// And so many elements of a mask's gradient do.
constexpr std::int64_t enough_mask_elements = 1 << 21;

void check_apart(const Checks& check, std::string_view name, const TensorView& result,
                 const Operands& operands) {
  check.is_apart(name, result,
                 {{"query", operands.query},
                  {"key", operands.key},
                  {"value", operands.value},
                  {"attn_mask", operands.mask.value_or(TensorView())}});
}

void run_forward(const Operands& operands, Stream stream) {
  static const Kernel& kernel = *new Kernel(forward_spec());
  ArgumentList arguments;
  operands.list(arguments, Argument::Role::out);
  kernel.call(stream, arguments.all());
}

/// Few queries, as in decoding, leave most of a tile empty. So the heads that share their keys
/// become the rows of one matrix, and the keys are read once. Returns false if that would not pay.
bool run_with_groups_packed(Operands& operands, Stream stream) {
  const std::int64_t heads = operands.key.size(-3);
  const std::int64_t length = operands.query.size(-2);
  const std::int64_t rows = operands.query.size(-3) / heads * length;
  // Several queries may need a copy, which only many keys repay.
  if (rows == length || operands.value.size(-3) != heads ||
      (length > 1 && (length > 32 || operands.key.size(-2) <= 512)))
    return false;
  const int last = operands.query.rank() - 1;
  const auto packed = [&](const TensorView& x) {
    return with(with(x.sizes(), last - 2, heads), last - 1, rows);
  };
  std::optional<TensorView> mask = operands.mask;
  std::optional<TensorView> logsumexp = operands.logsumexp;
  if (mask) mask = reshaped(*mask, packed(*mask));
  if (logsumexp)
    logsumexp = reshaped(*logsumexp, with(with(logsumexp->sizes(), last - 2, heads), last, rows));
  if ((operands.mask && !mask) || (operands.logsumexp && !logsumexp)) return false;

  const Staged query = Staged::input(operands.query, packed(operands.query), stream);
  const Staged output = Staged::output(operands.output, packed(operands.output), stream);
  operands.query = query;
  operands.output = output;
  operands.mask = mask;
  operands.logsumexp = logsumexp;
  run_forward(operands, stream);
  output.finish();
  return true;
}

/// Where a kernel writes a gradient of these sizes: the caller's tensor, unless that is not wanted,
/// or is a sum over heads or batches that share it.
class Destination {
 public:
  Destination(const Operands& operands, const std::optional<TensorView>& wanted, const Dims& sizes,
              Stream stream)
      : stream_(stream) {
    if (wanted) wanted_ = operands.padded(*wanted);
    if (!wanted_ || wanted_->sizes() != sizes)
      terms_.emplace(sizes, operands.query.dtype(), operands.query.device(), stream);
  }

  const TensorView& view() const { return terms_ ? *terms_ : wanted_.value(); }

  void finish() const {
    if (!wanted_ || !terms_) return;
    const int head = terms_->rank() - 3;
    const std::int64_t heads = wanted_->size(head);
    if (heads == 1 || heads == terms_->size(head)) return sum_to_size(*terms_, *wanted_, stream_);
    const Dims grouped = with(unsqueezed(*terms_, head).sizes(), head, heads);
    sum_to_size(reshaped(*terms_, with(grouped, head + 1, terms_->size(head) / heads)).value(),
                unsqueezed(*wanted_, head + 1), stream_);
  }

 private:
  Stream stream_;
  std::optional<TensorView> wanted_;
  std::optional<Tensor> terms_;
};

void differentiate_inputs(const Operands& operands, const TensorView& grad_output,
                          const AttentionGradients& gradients, Stream stream) {
  // A block sums over the heads that share its keys, unless that leaves too few blocks.
  const TensorView& key = operands.key;
  const bool sums_groups =
      key.size(-3) == operands.value.size(-3) && key.numel() >= enough_key_rows * key.size(-1);
  const auto sizes_of = [&](const TensorView& x) {
    return sums_groups ? x.sizes() : with(x.sizes(), x.rank() - 3, operands.query.size(-3));
  };
  const std::array destinations{
      Destination(operands, gradients.query, operands.query.sizes(), stream),
      Destination(operands, gradients.key, sizes_of(key), stream),
      Destination(operands, gradients.value, sizes_of(operands.value), stream)};

  static const Kernel& kernel = *new Kernel(backward_spec());
  ArgumentList arguments;
  operands.list(arguments, Argument::Role::in);
  arguments.add(in(grad_output));
  for (const Destination& destination : destinations) arguments.add(out(destination.view()));
  kernel.call(stream, arguments.all());
  for (const Destination& destination : destinations) destination.finish();
}

void differentiate_mask(const Operands& operands, const TensorView& grad_output,
                        const TensorView& gradient, Stream stream) {
  // Softmax does not change if all of a row does.
  if (gradient.size(-1) == 1) return fill(gradient, 0, stream);

  const std::int64_t length = operands.query.size(-2);
  const Dims part =
      with(gradient.sizes(), gradient.rank() - 2,
           gradient.size(-2) == length ? length : std::min(length, mask_gradient_rows));
  const std::int64_t elements = TensorView(nullptr, gradient.dtype(), part).numel();
  const std::int64_t repeats = ceil_div(operands.mask.value().numel(), elements);
  Dims sizes{std::clamp(enough_mask_elements / elements, 1L, std::min(repeats, 1024L))};
  for (const std::int64_t size : part) sizes.push_back(size);
  std::optional<Tensor> parts;
  if (sizes[0] > 1 || part != gradient.sizes())
    parts.emplace(sizes, gradient.dtype(), gradient.device(), stream);

  static const Kernel& kernel = *new Kernel(mask_gradient_spec());
  ArgumentList arguments;
  operands.list(arguments, Argument::Role::in);
  arguments.add(in(grad_output));
  arguments.add(out(parts ? *parts : unsqueezed(gradient, 0)));
  kernel.call(stream, arguments.all());
  if (parts) sum_to_size(*parts, gradient, stream);
}

}  // namespace
}  // namespace ops::attending

void scaled_dot_product_attention(const TensorView& query, const TensorView& key,
                                  const TensorView& value, const AttentionOptions& options,
                                  const TensorView& output,
                                  const std::optional<TensorView>& logsumexp, Stream stream) {
  using namespace ops::attending;
  constexpr ops::Checks check("scaled_dot_product_attention");
  Operands operands(check, query, key, value, options, output, logsumexp);
  check_apart(check, "output", output, operands);
  if (logsumexp) {
    check_apart(check, "logsumexp", *logsumexp, operands);
    check.is_apart("logsumexp", *logsumexp, {{"output", output}});
  }
  if (output.numel() == 0 || key.size(-2) == 0) {
    ops::fill(output, 0, stream);
    if (logsumexp) ops::fill(*logsumexp, 0, stream);
  } else if (options.is_causal || options.dropout_p > 0 ||
             !run_with_groups_packed(operands, stream)) {
    run_forward(operands, stream);
  }
}

void scaled_dot_product_attention_backward(const TensorView& grad_output, const TensorView& query,
                                           const TensorView& key, const TensorView& value,
                                           const AttentionOptions& options,
                                           const TensorView& output, const TensorView& logsumexp,
                                           const AttentionGradients& gradients, Stream stream) {
  using namespace ops::attending;
  constexpr ops::Checks check("scaled_dot_product_attention_backward");
  const Operands operands(check, query, key, value, options, output, logsumexp);
  check.is_like("grad_output", grad_output, output.dtype(), output.sizes());
  if (gradients.attn_mask && (!options.attn_mask || !is_floating(options.attn_mask->dtype())))
    check.fail("gradients.attn_mask is given, and there is no float attn_mask");

  struct Wanted {
    std::string_view name;
    const std::optional<TensorView>& gradient;
    TensorView input;
  };
  const std::array<Wanted, 4> all{
      {{"gradients.query", gradients.query, query},
       {"gradients.key", gradients.key, key},
       {"gradients.value", gradients.value, value},
       {"gradients.attn_mask", gradients.attn_mask, options.attn_mask.value_or(TensorView())}}};
  for (const auto& [name, gradient, input] : all) {
    if (!gradient) continue;
    check.is_like(name, *gradient, input.dtype(), input.sizes());
    check_apart(check, name, *gradient, operands);
    check.is_apart(name, *gradient,
                   {{"grad_output", grad_output}, {"output", output}, {"logsumexp", logsumexp}});
    for (const Wanted& other : all) {
      if (other.gradient && other.name < name)
        check.is_apart(name, *gradient, {{other.name, *other.gradient}});
    }
  }
  if (output.numel() == 0 || key.size(-2) == 0) {
    for (const Wanted& one : all) {
      if (one.gradient) ops::fill(*one.gradient, 0, stream);
    }
    return;
  }

  // The gradient of a sum is one number, repeated, which only the slowest loads could read.
  TensorView incoming = operands.padded(grad_output);
  std::optional<Tensor> dense;
  if (incoming.stride(-1) != 1 || incoming.stride(-2) == 0) {
    copy(incoming, dense.emplace(incoming.sizes(), incoming.dtype(), incoming.device(), stream),
         stream);
    incoming = *dense;
  }
  if (gradients.query || gradients.key || gradients.value)
    differentiate_inputs(operands, incoming, gradients, stream);
  if (gradients.attn_mask)
    differentiate_mask(operands, incoming, operands.padded(*gradients.attn_mask), stream);
}

}  // namespace tiletune

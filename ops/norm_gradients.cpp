#include "ops/norm_gradients.h"

#include "ops/elementwise/memo.h"
#include "ops/elementwise/symbol.h"

namespace tiletune::ops {
namespace {

struct NormPass {
  bool operator==(const NormPass&) const = default;

  /// Its inputs are the incoming gradient, the input, the weight, the mean and the scale, and then
  /// a tensor with the sizes of a parameter.
  detail::Graph graph() const {
    using symbolic::Symbol;
    symbolic::GraphBuilder builder(6);
    const auto input = [&](int number) { return Symbol(builder, number); };
    const auto along = [&](const char* op, std::initializer_list<Symbol> operands) {
      return symbolic::apply(op, operands, dims);
    };
    const auto per_row = [&](int number) { return along("add_dims", {input(number)}); };
    const Symbol grad = symbolic::apply("cast_like", {input(0), input(4)});
    const Symbol x = symbolic::apply("cast_like", {input(1), input(4)});
    const Symbol normal = (is_centred ? x - per_row(3) : x) * per_row(4);
    const Symbol scaled = grad * input(2);
    const Symbol slope = scaled - normal * along("mean", {scaled * normal});
    const std::array gradients{(is_centred ? slope - along("mean", {scaled}) : slope) * per_row(4),
                               along("gradient_for", {grad * normal, input(5)}),
                               along("gradient_for", {grad, input(5)})};
    std::vector<int> outputs;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (wanted[i]) outputs.push_back(gradients[i].value);
    }
    return builder.finish({0, 1, 2, 3, 4, 5}, outputs);
  }

  int dims;
  bool is_centred;
  /// The gradients of the input, the weight and the bias.
  std::array<bool, 3> wanted;
};

}  // namespace

bool suits_one_pass(const TensorView& grad_output, const TensorView& input,
                    const NormGradients& gradients) {
  const OptionalTensor& parameter = gradients.weight ? gradients.weight : gradients.bias;
  const std::int64_t length = parameter ? parameter->numel() : 0;
  return input.stride(-1) == 1 && std::abs(grad_output.stride(-1)) <= 1 && length > 1 &&
         length < input.numel() && length * std::max(size_of(input.dtype()), 3) <= 24 << 10;
}

void norm_gradients_in_one_pass(const TensorView& grad_output, const TensorView& input, int dims,
                                const OptionalTensor& weight, const OptionalTensor& mean,
                                const TensorView& rstd, const NormGradients& gradients,
                                Stream stream) {
  NormPass pass{dims, mean.has_value(), {}};
  std::array<TensorView, 3> outputs;
  std::size_t count = 0;
  for (std::size_t i = 0;
       const OptionalTensor* one : {&gradients.input, &gradients.weight, &gradients.bias}) {
    pass.wanted[i++] = one->has_value();
    if (*one) outputs[count++] = **one;
  }
  static auto& passes = *new Memo<NormPass, detail::Fused>;
  const detail::Fused& fused = passes.get(pass, [&] {
    return detail::Fused(mean ? "layer_norm_backward" : "rms_norm_backward", pass.graph());
  });
  // Only its sizes matter, so it repeats one element of a tensor that is there anyway.
  const TensorView parameter =
      rstd.as_strided(outputs[count - 1].sizes(), std::vector<std::int64_t>(dims));
  fused(std::array<Value, 6>{grad_output, input, weight ? Value(*weight) : 1,
                             mean ? Value(*mean) : 0, rstd, parameter},
        std::span(outputs).first(count), stream);
}

}  // namespace tiletune::ops

#include "tiletune/fused.h"

#include "ops/elementwise/iteration.h"
#include "ops/elementwise/memo.h"
#include "ops/elementwise/plans.h"
#include "ops/elementwise/signature.h"
#include "ops/elementwise/source.h"
#include "ops/matmul/plans.h"
#include "ops/matmul/product.h"
#include "ops/matmul/source.h"
#include "ops/rows/expression.h"
#include "tiletune/elementwise.h"

namespace tiletune {

using detail::Fused;

class Fused::State {
 public:
  /// What follows from the inputs' types.
  struct Variant {
    std::vector<ops::TypedNode> types;
    std::vector<DType> results;
  };

  struct Compiled {
    Kernel kernel;
    std::vector<ops::NumberRange> ranges;
  };

  State(std::string name, Graph graph) : name_(std::move(name)), graph_(std::move(graph)) {
    check_graph(check(), graph_);
    if (ops::rows::is_along_rows(graph_)) {
      rows_.emplace(name_, graph_);
    } else {
      product_ = ops::Product::take_from(check(), graph_);
    }
  }

  ops::Checks check() const { return ops::Checks(name_); }

  /// If there is one, it does all the work.
  std::optional<ops::rows::Expression>& rows() { return rows_; }

  /// If there is one, the members below take the inputs of its epilogue.
  const std::optional<ops::Product>& product() const { return product_; }

  const Variant& variant(std::span<const Value> inputs) {
    return variants_.get(signature(inputs, {}), [&] {
      Variant made{
          infer_types(check(), graph_, std::vector<ops::ValueType>(inputs.begin(), inputs.end())),
          {}};
      for (const int output : graph_.outputs)
        made.results.push_back(made.types[output].result.dtype);
      return made;
    });
  }

  std::string source(const Variant& typed, std::span<const DType> outputs) const {
    return product_ ? generate_matmul_source(graph_, typed.types, outputs[0], product_->is_tf32)
                    : generate_source(name_, graph_, typed.types, outputs);
  }

  const Kernel& kernel(std::span<const Value> inputs, std::span<const TensorView> outputs) {
    const auto& [kernel, ranges] = compiled(inputs, outputs);
    for (const ops::NumberRange& range : ranges)
      range.require(check(), inputs[range.input].number());
    return kernel;
  }

 private:
  const Compiled& compiled(std::span<const Value> inputs, std::span<const TensorView> outputs) {
    if (outputs.size() != graph_.outputs.size())
      check().fail("it has {} outputs, and is given {}", graph_.outputs.size(), outputs.size());
    return kernels_.get(signature(inputs, outputs), [&] {
      const Variant& typed = variant(inputs);
      const std::string text = source(typed, output_types(check(), graph_, typed.types, outputs));
      return Compiled{
          Kernel(product_ ? ops::multiplying::make_spec(name_, text, product_->is_tf32)
                          : ops::elementwise_spec(name_, text, std::ssize(graph_.nodes))),
          number_ranges(check(), graph_, typed.types)};
    });
  }

  ops::Signature signature(std::span<const Value> inputs,
                           std::span<const TensorView> outputs) const {
    return {check(), graph_, inputs, outputs};
  }

  std::string name_;
  Graph graph_;
  std::optional<ops::rows::Expression> rows_;
  std::optional<ops::Product> product_;
  ops::Memo<ops::Signature, Variant> variants_;
  ops::Memo<ops::Signature, Compiled> kernels_;
};

Fused::Fused(std::string name, Graph graph)
    : state_(std::make_shared<State>(std::move(name), std::move(graph))) {}

void Fused::operator()(std::span<const Value> inputs, std::span<const TensorView> outputs,
                       Stream stream) const {
  if (auto& rows = state_->rows()) return rows->run(inputs, outputs, stream);
  if (const auto& product = state_->product()) {
    const ops::ProductCall call(state_->check(), *product, inputs);
    const Kernel& kernel = state_->kernel(call.epilogue_inputs(), outputs);
    return call.launch(kernel, outputs[0], stream);
  }
  const Kernel& kernel = state_->kernel(inputs, outputs);
  const ops::Iteration iteration(state_->check(), inputs, outputs);
  if (!iteration.arguments().empty()) kernel.call(stream, iteration.arguments());
}

Fused::Results Fused::results(std::span<const Value> inputs) const {
  if (auto& rows = state_->rows()) return rows->results(inputs);
  if (const auto& product = state_->product()) {
    const ops::ProductCall call(state_->check(), *product, inputs);
    return {call.result().sizes(), call.result().strides(),
            state_->variant(call.epilogue_inputs()).results};
  }
  const Dims sizes = broadcast_sizes(state_->check(), inputs);
  return {sizes, ops::result_strides(sizes, inputs), state_->variant(inputs).results};
}

std::string Fused::source(std::span<const Value> inputs) const {
  if (auto& rows = state_->rows()) return rows->source(inputs);
  const auto& product = state_->product();
  const State::Variant& variant =
      product
          ? state_->variant(ops::ProductCall(state_->check(), *product, inputs).epilogue_inputs())
          : state_->variant(inputs);
  return state_->source(variant, variant.results);
}

}  // namespace tiletune

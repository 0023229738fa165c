#include "cli/workload/expression_call.h"

#include "cli/workload/record_call.h"
#include "ops/elementwise/backward.h"
#include "ops/matmul/product.h"
#include "ops/reduced_dims.h"

namespace tiletune::cli {
namespace {

using detail::Graph;

std::vector<TensorView> run_forward(const std::string& name, const Graph& graph,
                                    std::span<const Value> inputs, Memory& memory) {
  const detail::Fused fused(name, graph);
  const detail::Fused::Results results = fused.results(inputs);
  std::vector<TensorView> outputs(results.dtypes.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = memory.like(results[i]);
  fused(inputs, outputs);
  return outputs;
}

void run_backward(const std::string& name, const Graph& graph, std::span<const Value> inputs,
                  std::span<const TensorView> outputs, const std::vector<int>& differentiated,
                  Memory& memory) {
  ops::BackwardRequest request{differentiated, {}};
  std::deque<TensorView> tensors;
  std::vector<Value> values;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (!is_floating(outputs[i].dtype())) continue;
    request.given.push_back(i);
    values.emplace_back(tensors.emplace_back(memory.gradient_for(outputs[i])));
  }
  if (request.given.empty()) return;
  for (const Value& input : inputs) {
    if (input.tensor() != nullptr && input.tensor()->dtype() == DType::float64)
      request.wide = DType::float64;
  }

  const ops::BackwardPass pass = derive_backward(ops::Checks(name), graph, request);
  for (const int input : pass.inputs) values.push_back(inputs[input]);
  if (!pass.graph.outputs.empty()) {
    for (const TensorView& result : run_forward(name + "_backward", pass.graph, values, memory))
      values.emplace_back(tensors.emplace_back(result));
  }
  for (std::size_t i = 0; i < differentiated.size(); ++i) {
    const TensorView& gradient = *values[pass.gradients[i]].tensor();
    const Dims& sizes = inputs[differentiated[i]].tensor()->sizes();
    if (sizes != gradient.sizes())
      ops::sum_to_size(gradient, memory.tensor(sizes, gradient.dtype()), {});
  }
}

/// A backward pass needs the product itself, so the epilogue is then a second kernel.
void train_in_two_steps(const std::string& name, const Graph& epilogue, const ops::Product& product,
                        std::span<const Value> inputs, const std::vector<int>& differentiated,
                        Memory& memory) {
  const auto is_differentiated = [&](int input) {
    return std::ranges::count(differentiated, input) > 0;
  };
  const ops::Operator& matmul = ops::operators().at("matmul");
  RecordCall call(matmul);
  std::vector<int> factors;
  for (const int side : {0, 1}) {
    call.set(side, *inputs[product.factors[0][side]].tensor());
    if (is_differentiated(product.factors[0][side])) factors.push_back(side);
  }
  call.set(matmul.schema.slot_of("precision"), {.is_present = true, .number = product.is_tf32});
  call.run(memory, {});

  std::vector<Value> rest{call.first_result()};
  std::vector<int> wanted(factors.empty() ? 0 : 1);
  for (const int other : product.others) {
    if (is_differentiated(other)) wanted.push_back(static_cast<int>(rest.size()));
    rest.push_back(inputs[other]);
  }
  if (!epilogue.nodes.empty()) run_expression(name, epilogue, rest, wanted, memory);
  call.run_backward(memory, factors);
}

}  // namespace

void run_expression(const std::string& name, const Graph& graph, std::span<const Value> inputs,
                    const std::vector<int>& differentiated, Memory& memory) {
  Graph epilogue = graph;
  const auto product = ops::Product::take_from(ops::Checks(name), epilogue);
  if (product && !differentiated.empty()) {
    detail::Fused(name, graph).results(inputs);  // It checks the inputs.
    return train_in_two_steps(name, epilogue, *product, inputs, differentiated, memory);
  }
  const std::vector<TensorView> outputs = run_forward(name, graph, inputs, memory);
  if (!differentiated.empty()) run_backward(name, graph, inputs, outputs, differentiated, memory);
}

}  // namespace tiletune::cli

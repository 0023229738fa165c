// Calls of elementwise operators and fused expressions.

#include "ops/elementwise/backward.h"
#include "ops/elementwise/typing.h"
#include "python/native/operation.h"

namespace tiletune::python {
namespace {

using detail::Fused;
using detail::Graph;
/// A `Node` of tiletune/_expression.py.
using NodeTuple = std::tuple<std::string, std::vector<int>, nb::object>;

Graph make_graph(const std::string& name, int input_count, const std::vector<NodeTuple>& nodes,
                 const std::vector<int>& outputs) {
  Graph graph{input_count, {}, outputs};
  for (const auto& [op, references, value] : nodes) {
    Operands number(name);
    if (op != "cast") number.add(value);
    const Scalar scalar = op == "cast" ? Scalar(static_cast<int>(parse_dtype(name, value)))
                                       : number.values()[0].number();
    graph.nodes.push_back({op, references, scalar});
  }
  return graph;
}

NodeTuple as_tuple(const Graph::Node& node) {
  const auto& [op, operands, value] = node;
  if (op == "cast") return {op, operands, nb::cast(name_of(static_cast<DType>(value.as<int>())))};
  switch (value.dtype()) {
    case DType::boolean: return {op, operands, nb::cast(value.as<bool>())};
    case DType::float64: return {op, operands, nb::cast(value.as<double>())};
    case DType::uint64: return {op, operands, nb::cast(value.as<std::uint64_t>())};
    default: return {op, operands, nb::cast(value.as<std::int64_t>())};
  }
}

class Program final : public Operation {
 public:
  Program(std::string text, const std::string& name, int input_count,
          const std::vector<NodeTuple>& nodes, const std::vector<int>& outputs)
      : Operation(std::move(text)),
        name_(name),
        graph_(make_graph(name, input_count, nodes, outputs)),
        has_product_(std::ranges::any_of(graph_.nodes, ops::is_product)),
        fused_(name, graph_) {}

  nb::object run(Arguments arguments, nb::handle out) override {
    Operands operands(name_);
    for (const nb::handle argument : arguments) {
      if (!operands.add_plain(argument)) return {};
    }
    if (!operands.is_plain()) return {};
    const bool is_recorded = operands.needs_gradient();
    if (is_recorded && (has_product_ || Torch::get()->is_transformed())) return {};

    const auto [sizes, strides, dtypes, each] = fused_.results(operands.values());
    Outputs outputs;
    if (!each.empty()) {
      if (!out.is_none()) return {};
      for (const TensorView& one : each)
        outputs.add(operands.add_empty(one.sizes(), one.strides(), one.dtype()));
    } else if (out.is_none()) {
      for (const DType dtype : dtypes) outputs.add(operands.add_empty(sizes, strides, dtype));
    } else if (outputs.add_given(operands, out, sizes)) {
      Torch::get()->mark_written(out);
    } else {
      return {};
    }
    const Stream stream = operands.stream();
    without_gil([&] { launch(operands, arguments.size(), stream); });
    return is_recorded ? record(arguments, operands, outputs, dtypes.size())
                       : outputs.first(dtypes.size());
  }

  std::vector<TensorView> results(Arguments described) const override {
    Operands operands(name_);
    for (const nb::handle argument : described) operands.add_described(argument);
    const Fused::Results found = fused_.results(operands.values());
    std::vector<TensorView> layouts(found.dtypes.size());
    for (std::size_t i = 0; i < layouts.size(); ++i) layouts[i] = found[i];
    return layouts;
  }

  void launch(Arguments arguments, Arguments results, StreamChoice choice,
              const Runner& runner) const override {
    Operands operands(name_);
    for (const nb::handle argument : arguments) operands.add(argument);
    for (const nb::handle result : results) operands.add(result);
    const Stream stream = operands.stream(choice);
    without_gil([&] { runner([&] { launch(operands, arguments.size(), stream); }); });
  }

  std::string source(const nb::tuple& described) const {
    Operands operands(name_);
    for (const nb::handle argument : described) operands.add_described(argument);
    return fused_.source(operands.values());
  }

  /// The fields of a `BackwardPass`, with its graph as nodes and outputs.
  nb::tuple backward(std::vector<int> wanted, std::vector<int> given, bool is_wide,
                     bool reads_outputs) const {
    const ops::BackwardPass pass =
        ops::derive_backward(ops::Checks(name_), graph_,
                             {std::move(wanted), std::move(given),
                              is_wide ? DType::float64 : DType::float32, reads_outputs});
    nb::list nodes;
    for (const Graph::Node& node : pass.graph.nodes) nodes.append(as_tuple(node));
    return nb::make_tuple(pass.inputs, pass.outputs, nodes, pass.graph.outputs, pass.gradients);
  }

 private:
  void launch(const Operands& operands, std::size_t input_count, Stream stream) const {
    fused_(operands.values().first(input_count),
           operands.tensors().last(operands.values().size() - input_count), stream);
  }

  std::string name_;
  Graph graph_;
  bool has_product_;
  Fused fused_;
};

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<Program, Operation>(module, "Program")
      .def(nb::init<std::string, const std::string&, int, const std::vector<NodeTuple>&,
                    const std::vector<int>&>())
      .def("source", &Program::source)
      .def("backward", &Program::backward);
}

}  // namespace tiletune::python

#include "python/native/bindings.h"

namespace tiletune::python {
namespace {

using detail::Fused;
using detail::Graph;
using NodeTuple = std::tuple<std::string, std::vector<int>, nb::object>;

/// Operands as the Python code describes them: a number, or a tensor's (type, rank).
class Placeholders {
 public:
  Placeholders(std::string_view op, const nb::list& operands) : tensors_(operands.size()) {
    for (const nb::handle operand : operands) {
      if (std::pair<std::string, std::size_t> described; nb::try_cast(operand, described)) {
        const Dims sizes(std::vector<std::int64_t>(described.second, 1));
        values.emplace_back(
            tensors_[values.size()] = {nullptr, parse_dtype(described.first), sizes});
      } else {
        Operands number(op);
        number.add(operand);
        values.emplace_back(number.values()[0].number());
      }
    }
  }

  std::vector<Value> values;

 private:
  std::vector<TensorView> tensors_;
};

class Program {
 public:
  Program(const std::string& name, int input_count, const std::vector<NodeTuple>& nodes,
          const std::vector<int>& outputs, bool autocasts)
      : name_(name),
        fused_(name, make_graph(name, input_count, nodes, outputs)),
        autocasts_(autocasts) {}

  nb::object run(nb::handle out, const nb::tuple& arguments) const {
    Operands operands(name_);
    if (!operands.add_all_plain(arguments) || !operands.is_plain(autocasts_)) return nb::none();
    const std::span<const Value> inputs = operands.values();
    const Fused::Results results = fused_.results(inputs);

    nb::object result = nb::borrow(out);
    if (!out.is_none()) {
      const bool is_ready = operands.add_plain(out) &&
                            operands.values().back().tensor() != nullptr &&
                            operands.tensors().back().sizes() == results.sizes;
      if (!is_ready) return nb::none();
      Torch::get()->mark_written(out);
    } else if (results.dtypes.size() == 1) {
      result = operands.add_empty(results.sizes, results.strides, results.dtypes[0]);
    } else {
      nb::list all;
      for (const DType dtype : results.dtypes)
        all.append(operands.add_empty(results.sizes, results.strides, dtype));
      result = nb::tuple(all);
    }
    launch(operands, inputs.size(), std::nullopt);
    return result;
  }

  void launch(const nb::list& inputs, const nb::list& outputs, StreamChoice stream) const {
    Operands operands(name_);
    for (const nb::handle input : inputs) operands.add(input);
    for (const nb::handle output : outputs) operands.add(output);
    launch(operands, inputs.size(), stream);
  }

  std::vector<std::string_view> result_types(const nb::list& inputs) const {
    std::vector<std::string_view> names;
    for (const DType dtype : fused_.results(Placeholders(name_, inputs).values).dtypes)
      names.push_back(name_of(dtype));
    return names;
  }

  std::string source(const nb::list& inputs) const {
    return fused_.source(Placeholders(name_, inputs).values);
  }

 private:
  static Graph make_graph(const std::string& name, int input_count,
                          const std::vector<NodeTuple>& nodes, const std::vector<int>& outputs) {
    Graph graph{input_count, {}, outputs};
    for (const auto& [op, references, value] : nodes) {
      Operands number(name);
      if (op != "cast") number.add(value);
      const Scalar scalar =
          op == "cast" ? Scalar(static_cast<int>(parse_dtype(nb::cast<std::string>(value))))
                       : number.values()[0].number();
      graph.nodes.push_back({op, references, scalar});
    }
    return graph;
  }

  void launch(Operands& operands, std::size_t input_count, StreamChoice choice) const {
    const Stream stream = operands.stream(choice);
    const nb::gil_scoped_release release;
    fused_(operands.values().first(input_count),
           operands.tensors().last(operands.values().size() - input_count), stream);
  }

  std::string name_;
  Fused fused_;
  bool autocasts_;
};

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def(nb::init<const std::string&, int, const std::vector<NodeTuple>&, const std::vector<int>&,
                    bool>())
      .def("run", &Program::run, nb::arg().none(), nb::arg())
      .def("launch",
           nb::overload_cast<const nb::list&, const nb::list&, StreamChoice>(&Program::launch,
                                                                             nb::const_),
           nb::arg(), nb::arg(), nb::arg().none())
      .def("result_types", &Program::result_types)
      .def("source", &Program::source);
}

}  // namespace tiletune::python

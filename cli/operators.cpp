#include "cli/operators.h"

#include <fmt/format.h>

#include <numeric>

#include "tiletune/ops.h"

namespace tiletune::cli {
namespace {

using Inputs = std::span<const TensorView>;

/// Hands out a case's arguments, and then complains of any that nobody asked for.
class Reader {
 public:
  explicit Reader(const Case& workload_case)
      : case_(workload_case), unread_(workload_case.options) {}

  int integer(const std::string& name) { return mark(name).integer(name); }
  std::optional<Scalar> number(const std::string& name) { return mark(name).number(name); }
  std::string choice(const std::string& name, std::initializer_list<std::string_view> choices) {
    return mark(name).choice(name, choices);
  }

  void finish(std::size_t wanted, std::size_t numbers = 0) const {
    if (case_.inputs.size() + numbers != wanted) {
      throw Error(fmt::format("{} takes {} operands, and the case has {}", case_.op, wanted,
                              case_.inputs.size() + numbers));
    }
    if (!unread_.values.empty())
      throw Error(
          fmt::format("{} has no argument \"{}\"", case_.op, unread_.values.begin()->first));
  }

 private:
  const Options& mark(const std::string& name) {
    unread_.values.erase(name);
    return case_.options;
  }

  const Case& case_;
  Options unread_;
};

Invocation bind_graph(const std::string& name, const Graph& graph,
                      const std::vector<Scalar>& numbers) {
  return [fused = Fused(name, graph), numbers](Inputs tensors) {
    std::vector<Value> inputs(tensors.begin(), tensors.end());
    inputs.insert(inputs.end(), numbers.begin(), numbers.end());
    const Fused::Results results = fused.results(inputs);
    const Tensor memory(results.sizes, results.dtypes[0]);
    fused(inputs, std::array{memory.as_strided(results.sizes, results.strides)});
  };
}

/// PyTorch's arguments choose among our operators, and its numbers follow the tensors.
Invocation bind_elementwise(std::string op, Reader& reader) {
#define TILETUNE_ARITY(name, count, typing) {#name, count},
  static const std::map<std::string, int> arities{TILETUNE_ELEMENTWISE_OPERATORS(TILETUNE_ARITY)};
  if (!arities.contains(op)) throw Error(fmt::format("there is no operator \"{}\"", op));

  std::vector<Scalar> numbers;
  const auto take = [&](const std::string& name) {
    const std::optional<Scalar> number = reader.number(name);
    if (number) numbers.push_back(*number);
    return number.has_value();
  };
  take(op == "pow" ? "exponent" : "other");
  if ((op == "add" || op == "sub") && take("alpha")) op += "_scaled";
  if (op == "gelu" && reader.choice("approximate", {"none", "tanh"}) == "tanh") op += "_tanh";
  if (op == "div") {
    const std::string mode = reader.choice("rounding_mode", {"none", "trunc", "floor"});
    const bool fast = reader.choice("precision", {"high", "fast"}) == "fast";
    op += mode != "none" ? "_" + mode : fast ? "_fast" : "";
  }
  if (op == "clamp") {
    const bool low = take("min");
    if (low != take("max")) op += low ? "_min" : "_max";
  }

  const int count = arities.at(op);
  reader.finish(count, numbers.size());
  std::vector<int> operands(count);
  std::iota(operands.begin(), operands.end(), 0);
  return bind_graph(op, {count, {{op, operands}}, {count}}, numbers);
}

}  // namespace

Invocation bind_operator(const Case& workload_case) {
  Reader reader(workload_case);
  if (workload_case.op == "softmax") {
    const int dim = reader.integer("dim");
    reader.finish(1);
    return [dim](Inputs x) { softmax(x[0], dim, Tensor(x[0].sizes(), x[0].dtype())); };
  }
  if (workload_case.op == "gated_gelu") {
    reader.finish(3);
    return bind_graph("fused", {3, {{"add", {0, 1}}, {"gelu", {3}}, {"mul", {4, 2}}}, {5}}, {});
  }
  return bind_elementwise(workload_case.op, reader);
}

}  // namespace tiletune::cli

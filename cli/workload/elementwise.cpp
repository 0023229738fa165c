// The cases that are elementwise operators or matmul, or expressions of them.

#include "tiletune/elementwise.h"

#include <cmath>
#include <map>
#include <numeric>
#include <variant>

#include "cli/workload/operators.h"

namespace tiletune::cli {
namespace {

using detail::Fused;
using detail::Graph;

const std::map<std::string, int>& arities() {
#define TILETUNE_ARITY(name, count, typing) {#name, count},
  static const std::map<std::string, int> all{
      TILETUNE_ELEMENTWISE_OPERATORS(TILETUNE_ARITY){"matmul", 2}, {"matmul_tf32", 2}};
  return all;
}

Invocation bind_graph(const Case& workload_case, const std::string& name, const Graph& graph,
                      const std::vector<Scalar>& numbers = {}) {
  return [=, &specs = workload_case.inputs](Inputs tensors, Memory& memory) {
    std::vector<Value> inputs;
    for (std::size_t i = 0; i < specs.size(); ++i) {
      const std::optional<Scalar>& number = specs[i].value;
      inputs.push_back(number ? Value(*number) : Value(tensors[i]));
    }
    inputs.insert(inputs.end(), numbers.begin(), numbers.end());

    const Fused fused(name, graph);
    const auto [sizes, strides, dtypes] = fused.results(inputs);
    std::vector<TensorView> outputs;
    for (const DType dtype : dtypes)
      outputs.push_back(memory.tensor(sizes, dtype).as_strided(sizes, strides));
    fused(inputs, outputs);
  };
}

/// Makes the very graph that Python's `fuse` does of the same text, so that the two have one key.
class Tracer {
 public:
  explicit Tracer(std::vector<std::string> names)
      : graph{static_cast<int>(names.size())}, names_(std::move(names)) {}

  void add_output(const Field& field) {
    graph.outputs.push_back(node_of(trace(field.formula(), field)));
  }

  Graph graph;

 private:
  /// A number becomes a node only when an operator takes it along with a tensor.
  using Term = std::variant<int, Scalar>;

  Term trace(const Formula& formula, const Field& field) {
    if (formula.number) return *formula.number;
    if (formula.operands.empty()) {
      const auto name = std::ranges::find(names_, formula.name);
      if (name == names_.end())
        throw Misuse("{} uses \"{}\", which is the name of no input", field.place(), formula.name);
      return static_cast<int>(name - names_.begin());
    }
    std::string op = formula.name;
    if (op == "and" || op == "or" || op == "not")
      throw Misuse("{} joins conditions; as in Python's fuse, use where for that", field.place());
    if (!arities().contains(op) || arities().at(op) != std::ssize(formula.operands)) {
      throw Misuse("{} uses \"{}\", which is no elementwise operator of {} operands", field.place(),
                   op, formula.operands.size());
    }
    std::vector<Term> terms;
    terms.reserve(formula.operands.size());
    for (const Formula& operand : formula.operands) terms.push_back(trace(operand, field));
    if (const auto number = fold(op, terms)) return *number;

    static const std::map<std::string, std::string> mirrors{
        {"lt", "gt"}, {"gt", "lt"}, {"le", "ge"}, {"ge", "le"}, {"eq", "eq"}, {"ne", "ne"}};
    if (mirrors.contains(op) && std::holds_alternative<Scalar>(terms[0])) {
      op = mirrors.at(op);
      std::swap(terms[0], terms[1]);
    }
    Graph::Node node{op};
    for (const Term& term : terms) node.operands.push_back(node_of(term));
    return emit(node);
  }

  static std::optional<Scalar> fold(const std::string& op, const std::vector<Term>& terms) {
    const auto* const first = std::get_if<Scalar>(&terms.front());
    const auto* const last = std::get_if<Scalar>(&terms.back());
    if (first == nullptr || last == nullptr) return std::nullopt;
    const auto a = first->as<double>();
    const auto b = last->as<double>();
    const std::map<std::string, double> results{{"neg", -a},    {"add", a + b},
                                                {"sub", a - b}, {"mul", a * b},
                                                {"div", a / b}, {"pow", std::pow(a, b)}};
    if (!results.contains(op)) return std::nullopt;
    const double result = results.at(op);
    const bool is_integer = !is_floating(first->dtype()) && !is_floating(last->dtype()) &&
                            op != "div" && result == std::trunc(result) &&
                            std::abs(result) <= 0x1p53;
    return is_integer ? Scalar(static_cast<std::int64_t>(result)) : Scalar(result);
  }

  int node_of(const Term& term) {
    const auto* const number = std::get_if<Scalar>(&term);
    return number != nullptr ? emit({"constant", {}, *number}) : std::get<int>(term);
  }

  /// A common subexpression gets the node that it already has.
  int emit(const Graph::Node& node) {
    const auto [entry, is_new] =
        known_.emplace(fmt::format("{} {} {} {}", node.op, fmt::join(node.operands, ","),
                                   name_of(node.value.dtype()), node.value.as<double>()),
                       graph.input_count + std::ssize(graph.nodes));
    if (is_new) graph.nodes.push_back(node);
    return entry->second;
  }

  std::vector<std::string> names_;
  std::map<std::string, int> known_;
};

}  // namespace

// PyTorch's arguments choose among our operators, and its numbers follow the tensors.
Invocation bind_elementwise(const Case& workload_case, std::string op) {
  Reader reader(workload_case);
  if (op == "gated_gelu") {
    reader.finish(3);
    return bind_graph(workload_case, "fused",
                      {3, {{"add", {0, 1}}, {"gelu", {3}}, {"mul", {4, 2}}}, {5}});
  }
  if (op == "matmul_bias_gelu") {
    reader.finish(3);
    return bind_graph(workload_case, "fused",
                      {3, {{"matmul", {0, 1}}, {"add", {3, 2}}, {"gelu", {4}}}, {5}});
  }

  if (!arities().contains(op))
    workload_case.field()["op"].refuse("the name of one of tiletune's operators");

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
  if (op == "matmul" && reader.choice("precision", {"full", "tf32"}) == "tf32") op += "_tf32";
  if (op == "clamp") {
    const bool low = take("min");
    if (low != take("max")) op += low ? "_min" : "_max";
  }

  const int count = arities().at(op);
  reader.finish(count, numbers.size());
  std::vector<int> operands(count);
  std::iota(operands.begin(), operands.end(), 0);
  return bind_graph(workload_case, op, {count, {{op, operands}}, {count}}, numbers);
}

Invocation bind_expression(const Case& workload_case) {
  std::vector<std::string> names;
  for (const Field& input : workload_case.field()["inputs"].items()) {
    input.expect_object({"shape", "dtype", "layout", "fill", "high", "count", "name", "value"});
    if (std::ranges::count(names, input["name"].text()) > 0)
      input["name"].refuse("unlike the other inputs'");
    names.push_back(input["name"].text());
  }
  Reader reader(workload_case);
  reader.require("expression");
  const std::optional<Field> name = reader.find("name");
  reader.finish();

  Tracer tracer(names);
  for (const Field& output : workload_case.field()["args"].items_of("expression"))
    tracer.add_output(output);
  return bind_graph(workload_case, name ? name->text() : "fused", tracer.graph);
}

}  // namespace tiletune::cli

// The cases that are elementwise operators, dropout, or fused expressions.

#include <cmath>
#include <map>
#include <numeric>
#include <variant>

#include "cli/workload/expression_call.h"
#include "cli/workload/operators.h"
#include "ops/elementwise/records.h"
#include "ops/record/schema.h"

namespace tiletune::cli {
namespace {

using detail::Graph;

struct OperandName {
  std::string name;
  std::optional<Scalar> default_value{};
};

/// Those that a formula may apply along the last dimension, each with its count of operands.
const std::map<std::string, int, std::less<>> row_functions{
    {"sum", 1},     {"mean", 1},        {"amax", 1},     {"amin", 1},      {"var", 2},
    {"softmax", 1}, {"log_softmax", 1}, {"rms_norm", 3}, {"layer_norm", 4}};

/// None, if there is no such operator.
std::vector<OperandName> operands_of(const std::string& op) {
  if (op == "matmul" || op == "matmul_tf32") return {{"input"}, {"other"}};
  if (const auto found = row_functions.find(op); found != row_functions.end())
    return std::vector<OperandName>(found->second);
  std::vector<OperandName> operands;
  const ops::ElementwiseRecord* const record = ops::find_elementwise_record(op);
  for (const std::string_view text : ops::split(record != nullptr ? record->signature : "", ',')) {
    const std::vector<std::string_view> sides = ops::split(text, '=');
    if (text == "out" || text == "inplace") continue;
    OperandName& operand = operands.emplace_back(OperandName{std::string(sides[0])});
    if (sides.size() > 1) operand.default_value = std::stod(std::string(sides[1]));
  }
  return operands;
}

Invocation bind_graph(const Case& workload_case, const std::string& name, const Graph& graph,
                      bool trains, const std::vector<Scalar>& numbers = {}) {
  return [=, &specs = workload_case.inputs](Inputs tensors, Memory& memory) {
    std::vector<Value> inputs;
    std::vector<int> differentiated;
    for (int i = 0; i < std::ssize(specs); ++i) {
      const std::optional<Scalar>& number = specs[i].value;
      inputs.push_back(number ? Value(*number) : Value(tensors[i]));
      if (trains && specs[i].needs_gradient()) differentiated.push_back(i);
    }
    inputs.insert(inputs.end(), numbers.begin(), numbers.end());
    run_expression(name, graph, inputs, differentiated, memory);
  };
}

/// The seed is a tensor, as in Python.
Invocation bind_dropout(const Case& workload_case, const std::string& op, Reader& reader,
                        bool trains) {
  const auto chance = reader.number("p").value_or(0.5).as<double>();
  reader.finish(1);
  const Graph graph{3, {{"constant", {}, 0}, {op, {0, 1, 2, 3}}}, {4}};
  const std::vector<int> differentiated(trains && workload_case.inputs[0].needs_gradient() ? 1 : 0);
  return [=](Inputs tensors, Memory& memory) {
    const TensorView seed = memory.tensor({}, DType::int64);
    run_expression(op, graph, std::array<Value, 3>{tensors[0], chance, seed}, differentiated,
                   memory);
  };
}

/// Makes the very graph that Python's `fuse` does of the same text, so that the two have one key.
class Tracer {
 public:
  explicit Tracer(std::vector<std::string> names)
      : builder_(static_cast<int>(names.size())), names_(std::move(names)) {}

  void add_output(const Field& field) {
    outputs_.push_back(node_of(trace(field.formula(), field)));
  }

  Graph graph() const {
    std::vector<int> inputs(names_.size());
    std::iota(inputs.begin(), inputs.end(), 0);
    return builder_.finish(inputs, outputs_);
  }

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
    std::vector<Term> terms;
    terms.reserve(formula.operands.size());
    for (const Formula& operand : formula.operands) terms.push_back(trace(operand, field));
    const std::vector<OperandName> expected = operands_of(op);
    while (terms.size() < expected.size() && expected[terms.size()].default_value)
      terms.emplace_back(*expected[terms.size()].default_value);
    if (terms.size() != expected.size()) {
      throw Misuse("{} uses \"{}\", which is no operator of {} operands that can be fused",
                   field.place(), op, formula.operands.size());
    }
    if (const auto number = fold(op, terms)) return *number;

    static const std::map<std::string, std::string> mirrors{
        {"lt", "gt"}, {"gt", "lt"}, {"le", "ge"}, {"ge", "le"}, {"eq", "eq"}, {"ne", "ne"}};
    if (mirrors.contains(op) && std::holds_alternative<Scalar>(terms[0])) {
      op = mirrors.at(op);
      std::swap(terms[0], terms[1]);
    }
    Graph::Node node{op, {}, row_functions.contains(op) ? 1 : 0};
    for (const Term& term : terms) node.operands.push_back(node_of(term));
    return builder_.emit(node);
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
    return number != nullptr ? builder_.emit({"constant", {}, *number}) : std::get<int>(term);
  }

  ops::symbolic::GraphBuilder builder_;
  std::vector<std::string> names_;
  std::vector<int> outputs_;
};

}  // namespace

// PyTorch's arguments choose among our operators, and its numbers follow the tensors.
Invocation bind_elementwise(const Case& workload_case, std::string op) {
  Reader reader(workload_case);
  const bool trains = reader.trains();
  static const std::map<std::string, Graph> named_expressions{
      {"gated_gelu", {3, {{"add", {0, 1}}, {"gelu", {3}}, {"mul", {4, 2}}}, {5}}},
      {"matmul_bias_gelu", {3, {{"matmul", {0, 1}}, {"add", {3, 2}}, {"gelu", {4}}}, {5}}},
      {"swiglu", {2, {{"silu", {0}}, {"mul", {2, 1}}}, {3}}},
      {"add_rms_norm",
       {3, {{"add", {0, 1}}, {"default_epsilon", {3}}, {"rms_norm", {3, 2, 4}, 1}}, {5, 3}}}};
  if (op == "dropout" || op == "alpha_dropout")
    return bind_dropout(workload_case, op, reader, trains);
  if (const auto named = named_expressions.find(op); named != named_expressions.end()) {
    reader.finish(named->second.input_count);
    return bind_graph(workload_case, "fused", named->second, trains);
  }
  if (operands_of(op).empty() || row_functions.contains(op))
    workload_case.field()["op"].refuse("the name of one of tiletune's operators");

  if ((op == "add" || op == "sub") && reader.find("alpha")) op += "_scaled";
  if (op == "gelu" && reader.choice("approximate", {"none", "tanh"}) == "tanh") op += "_tanh";
  if (op == "div") {
    const std::string mode = reader.choice("rounding_mode", {"none", "trunc", "floor"});
    const bool fast = reader.choice("precision", {"high", "fast"}) == "fast";
    op += mode != "none" ? "_" + mode : fast ? "_fast" : "";
  }
  if (op == "clamp") {
    const bool has_low = reader.find("min").has_value();
    if (has_low != reader.find("max").has_value()) op += has_low ? "_min" : "_max";
  }

  const std::vector<OperandName> expected = operands_of(op);
  const int count = static_cast<int>(expected.size());
  std::vector<Scalar> numbers;
  for (std::size_t i = 1; i < expected.size(); ++i) {
    std::optional<Scalar> number = reader.number(expected[i].name);
    if (!number && i >= workload_case.inputs.size()) number = expected[i].default_value;
    if (number) numbers.push_back(*number);
  }
  reader.finish(count, numbers.size());
  std::vector<int> operands(count);
  std::iota(operands.begin(), operands.end(), 0);
  return bind_graph(workload_case, op, {count, {{op, operands}}, {count}}, trains, numbers);
}

Invocation bind_expression(const Case& workload_case) {
  std::vector<std::string> names;
  for (const Field& input : workload_case.field()["inputs"].items()) {
    input.expect_object(
        {"shape", "dtype", "layout", "fill", "high", "count", "constant", "name", "value"});
    if (std::ranges::count(names, input["name"].text()) > 0)
      input["name"].refuse("unlike the other inputs'");
    names.push_back(input["name"].text());
  }
  Reader reader(workload_case);
  reader.require("expression");
  const std::optional<Field> name = reader.find("name");
  const bool trains = reader.trains();
  reader.finish();

  Tracer tracer(names);
  for (const Field& output : workload_case.field()["args"].items_of("expression"))
    tracer.add_output(output);
  return bind_graph(workload_case, name ? name->text() : "fused", tracer.graph(), trains);
}

}  // namespace tiletune::cli

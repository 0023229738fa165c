#include "ops/rows/expansion.h"

#include <numeric>

#include "ops/elementwise/symbol.h"

namespace tiletune::ops::rows {
namespace {

using symbolic::Symbol;

bool names_rows(std::string_view op) {
  constexpr std::array names{"sum",      "amax",     "amin",        "row_length",   "drop_dims",
                             "add_dims", "sum_like", "spread_like", "gradient_for", "mean",
                             "var",      "softmax",  "log_softmax", "layer_norm",   "rms_norm"};
  return std::ranges::count(names, op) > 0;
}

/// Each composite as a formula.
class Formulas {
 public:
  explicit Formulas(int dims) : dims_(dims) {}

  std::optional<Symbol> of(const std::string& op, const std::vector<Symbol>& operands) const {
    if (operands.empty()) return std::nullopt;
    const Symbol& x = operands[0];
    if (op == "mean") return mean(x);
    if (op == "var") {
      const Symbol count = symbolic::maximum(along("row_length", x) - operands[1], 0);
      return along("sum", square(x - mean(x))) / count;
    }
    if (op == "softmax" || op == "log_softmax") {
      // The maximum cancels out of the result, and so needs no gradient.
      const Symbol shifted = x - symbolic::apply("detach", {along("amax", x)});
      const Symbol total = along("sum", symbolic::exp(shifted));
      return op == "softmax" ? symbolic::exp(shifted) * (1 / total)
                             : shifted - symbolic::log(total);
    }
    if (op == "layer_norm") {
      const Symbol normal = normalized(x - mean(x), operands[3]);
      return symbolic::apply("cast_like", {normal * operands[1] + operands[2], x});
    }
    if (op == "rms_norm")
      return symbolic::apply("cast_like", {normalized(x, operands[2]) * operands[1], x});
    if (op == "alpha_dropout") {
      // What SELU tends to is -alpha. A dropped element gets that, and all are then scaled and
      // moved so that a mean of 0 and a variance of 1 stay.
      constexpr double alpha = 1.7580993408473766;
      const Symbol& p = operands[1];
      const Symbol kept = symbolic::apply("dropout", {x + alpha, p, operands[2], operands[3]});
      return (kept - alpha) * symbolic::sqrt((1 - p) / (alpha * alpha * p + 1));
    }
    return std::nullopt;
  }

 private:
  static Symbol square(const Symbol& x) { return x * x; }
  Symbol along(const char* op, const Symbol& x) const { return symbolic::apply(op, {x}, dims_); }
  Symbol mean(const Symbol& x) const { return along("sum", x) / along("row_length", x); }
  Symbol normalized(const Symbol& x, const Symbol& epsilon) const {
    return x * symbolic::rsqrt(mean(square(x)) + epsilon);
  }

  int dims_;
};

int row_dims_of(const Checks& check, const Graph& graph) {
  int dims = 0;
  for (const Graph::Node& node : graph.nodes) {
    if (is_product(node))
      check.fail("what follows a matmul must be elementwise, and cannot be dropout");
    if (!names_rows(node.op)) continue;
    const auto own = node.value.as<std::int64_t>();
    if (own < 1 || own > max_rank) check.fail("{} cannot work along {} dimensions", node.op, own);
    if (dims != 0 && own != dims) {
      check.fail("it works along both the last {} and the last {} dimensions, and must choose one",
                 dims, own);
    }
    dims = static_cast<int>(own);
  }
  return dims;
}

}  // namespace

bool is_along_rows(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Graph::Node& node) {
    return names_rows(node.op) || node.op.ends_with("dropout") || node.op == "expect_size" ||
           node.op == "default_epsilon";
  });
}

Expanded expand(const Checks& check, const Graph& graph) {
  Expanded expanded{.dims = row_dims_of(check, graph)};
  symbolic::GraphBuilder builder(graph.input_count);
  std::vector<int> inputs(graph.input_count);
  std::iota(inputs.begin(), inputs.end(), 0);
  std::vector<int> values = inputs;
  std::vector<int> expectations(graph.input_count);  // By value, how many lie inside it.
  for (Graph::Node node : graph.nodes) {
    const bool expects = node.op == "expect_size";
    expectations.push_back(expects ? expectations[node.operands[0]] + 1 : 0);
    std::vector<Symbol> operands;
    operands.reserve(node.operands.size());
    for (int& operand : node.operands) operands.emplace_back(builder, operand = values[operand]);
    if (expects) {
      expanded.expected_sizes.emplace_back(-expectations.back(), node.value.as<std::int64_t>());
      values.push_back(node.operands[0]);
    } else {
      const std::optional<Symbol> formula = Formulas(expanded.dims).of(node.op, operands);
      values.push_back(formula ? formula->value : builder.emit(node));
    }
  }
  std::vector<int> outputs = graph.outputs;
  for (int& output : outputs) output = values[output];
  expanded.graph = builder.finish(inputs, outputs);
  return expanded;
}

}  // namespace tiletune::ops::rows

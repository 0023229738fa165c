#include "ops/rows/schedule.h"

#include <optional>

namespace tiletune::ops::rows {
namespace {

bool reduces(const std::string& op) { return op == "sum" || op == "amax" || op == "amin"; }

}  // namespace

std::vector<bool> without_row_dims(const Checks& check, const Graph& graph,
                                   std::span<const TypedNode> types) {
  std::vector<std::optional<bool>> lacks(types.size());
  bool has_changed = true;
  const auto set = [&](int value, bool lacking) {
    // Numbers and 0-dim tensors go with either.
    if (types[value].result.standing != ValueType::Standing::tensor || lacks[value] == lacking)
      return;
    if (lacks[value]) {
      check.fail(
          "a reduction's result meets a tensor that still has the reduced dimensions; pass "
          "keepdim=True");
    }
    lacks[value] = lacking;
    has_changed = true;
  };
  while (std::exchange(has_changed, false)) {
    for (int value = graph.input_count; const Graph::Node& node : graph.nodes) {
      const bool takes_one = node.op == "cast_like" || node.op == "default_epsilon";
      const auto operands = std::span(node.operands).first(takes_one ? 1 : node.operands.size());
      if (node.op.ends_with("_dims") || reduces(node.op) || node.op == "row_length") {
        set(operands[0], node.op == "add_dims");
        set(value, node.op == "drop_dims");
      } else {
        for (const int operand : operands) {
          if (const auto known = lacks[operand]) set(value, *known);
          if (const auto known = lacks[value]) set(operand, *known);
        }
      }
      ++value;
    }
  }
  std::vector<bool> flags(lacks.size());
  for (std::size_t i = 0; i < flags.size(); ++i) flags[i] = lacks[i].value_or(false);
  return flags;
}

std::span<const int> data_operands(const Graph::Node& node) {
  const std::span all(node.operands);
  if (node.op == "row_length" || node.op == "default_epsilon") return {};
  if (node.op == "dropout") return all.first(2);
  return node.op.ends_with("_like") || node.op == "gradient_for" ? all.first(1) : all;
}

Schedule::Schedule(const Checks& check, const Graph& graph, std::span<const Extent> inputs)
    : extents(inputs.begin(), inputs.end()), is_total(inputs.size()), after(inputs.size()) {
  for (const Graph::Node& node : graph.nodes) {
    Extent extent = Extent::single;
    int round = 0;
    for (const int operand : data_operands(node)) {
      extent = std::max(extent, std::min(extents[operand], Extent::full));
      round = std::max(round, after[operand]);
    }
    if ((reduces(node.op) || node.op == "row_length") &&
        extents[node.operands[0]] == Extent::partial)
      check.fail("what it reduces is broadcast along some of the dimensions that it reduces");
    if (node.op == "dropout" && extent == Extent::single)
      check.fail("dropout cannot be fused on a value that has one element for each row");

    const Extent like = node.operands.size() == 2 ? extents[node.operands[1]] : extent;
    const bool combines = extent != Extent::single &&
                          (reduces(node.op) || (node.op == "sum_like" && like == Extent::single));
    if (node.op == "spread_like") extent = std::max(extent, std::min(like, Extent::full));
    if (node.op == "gradient_for") extent = like;
    extents.push_back(combines ? Extent::single : extent);
    is_total.push_back(combines);
    after.push_back(round + (combines ? 1 : 0));
  }

  is_read.resize(extents.size());
  for (const int output : graph.outputs) {
    is_read[output] = true;
    rounds = std::max(rounds, after[output]);
  }
  for (auto node = std::ssize(graph.nodes) - 1; node >= 0; --node) {
    if (!is_read[graph.input_count + node]) continue;
    for (const int operand : data_operands(graph.nodes[node])) is_read[operand] = true;
  }
}

}  // namespace tiletune::ops::rows

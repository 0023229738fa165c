#include "ops/elementwise/backward.h"

#include <numeric>

#include "ops/elementwise/records.h"
#include "ops/rows/expansion.h"

namespace tiletune::ops {
namespace {

using symbolic::Symbol;

class Differentiation {
 public:
  /// `row_dims` is 0 unless the expression works along rows.
  Differentiation(const Checks& check, const detail::Graph& forward, const BackwardRequest& request,
                  int row_dims)
      : check_(check),
        forward_(forward),
        request_(request),
        row_dims_(row_dims),
        first_input_(static_cast<int>(request.given.size())),
        first_output_(first_input_ + forward.input_count),
        first_node_(first_output_ + static_cast<int>(forward.outputs.size())),
        builder_(first_node_),
        totals_(forward.input_count + forward.nodes.size()) {}

  BackwardPass run() {
    replay_forward();
    for (int i = 0; i < first_input_; ++i) new_tensor({builder_, i});
    for (int i = 0; i < first_input_; ++i) accumulate(forward_.outputs.at(request_.given[i]), i);
    for (auto node = std::ssize(forward_.nodes) - 1; node >= 0; --node)
      pass_back(forward_.nodes[node], forward_.input_count + static_cast<int>(node));
    return finish();
  }

 private:
  void replay_forward() {
    values_.resize(forward_.input_count);
    std::iota(values_.begin(), values_.end(), first_input_);
    for (detail::Graph::Node node : forward_.nodes) {
      for (int& operand : node.operands) operand = values_[operand];
      values_.push_back(builder_.emit(node));
    }
    for (int i = 0; request_.reads_outputs && i < first_node_ - first_output_; ++i)
      values_[forward_.outputs[i]] = first_output_ + i;
  }

  int new_tensor(const Symbol& symbol) {
    tensors_.push_back(symbol);
    return static_cast<int>(tensors_.size()) - 1;
  }

  void accumulate(int value, int tensor) {
    std::optional<int>& total = totals_[value];
    total = total ? new_tensor(tensors_[*total] + tensors_[tensor]) : tensor;
  }

  void pass_back(const detail::Graph::Node& node, int value) {
    if (!totals_[value] || node.op == "constant") return;
    const int total = *totals_[value];
    const Symbol g = tensors_[total];
    const Gradients parts = derivative(node, g, {builder_, values_[value]});
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i]) continue;
      // An operand may have one element for each row where the node is full.
      const Symbol part =
          row_dims_ > 0 && node.operands.size() > 1
              ? along("sum_like", {*parts[i], {builder_, values_[node.operands[i]]}})
              : *parts[i];
      accumulate(node.operands[i], part.value == g.value ? total : new_tensor(part));
    }
  }

  Symbol along(const char* op, std::initializer_list<Symbol> operands) const {
    return symbolic::apply(op, operands, row_dims_);
  }

  Symbol widened(const Symbol& g) const {
    return symbolic::apply("cast", {g}, static_cast<int>(request_.wide));
  }

  /// Of the operators in ops/rows/expansion.h. Nothing for the others.
  std::optional<Gradients> derivative_along_rows(const detail::Graph::Node& node, const Symbol& g,
                                                 const Symbol& y) {
    const std::string& op = node.op;
    const auto operand = [&](int i) { return Symbol(builder_, values_[node.operands[i]]); };
    if (op == "sum" || op == "sum_like") return Gradients{along("spread_like", {g, operand(0)})};
    if (op == "gradient_for") return Gradients{along("spread_like", {widened(g), operand(0)})};
    if (op == "spread_like") return Gradients{g};
    if (op == "cast_like") return Gradients{widened(g)};
    if (op == "drop_dims") return Gradients{along("add_dims", {g})};
    if (op == "add_dims") return Gradients{along("drop_dims", {g})};
    if (op == "amax" || op == "amin") {
      const Symbol wins = symbolic::eq(operand(0), y);
      return Gradients{symbolic::where(wins, g / along("sum", {widened(wins)}), 0)};
    }
    if (op == "dropout")
      return Gradients{symbolic::apply("dropout", {g, operand(1), operand(2), operand(3)})};
    if (op == "detach" || op == "row_length" || op == "default_epsilon") return Gradients{};
    return std::nullopt;
  }

  Gradients derivative(const detail::Graph::Node& node, const Symbol& g, const Symbol& y) {
    if (node.op == "cast") {
      if (!is_floating(static_cast<DType>(node.value.as<int>()))) return {};
      return {widened(g)};
    }
    if (auto parts = derivative_along_rows(node, g, y)) return *parts;
    const ElementwiseRecord* const record = find_elementwise_record(node.op);
    if (record == nullptr) check_.fail("the operator {} has no derivative", node.op);
    const auto operand = [&](std::size_t i) {
      return i < node.operands.size() ? Symbol(builder_, values_[node.operands[i]]) : Symbol(0);
    };
    return record->derivative({g, y, operand(0), operand(1), operand(2)});
  }

  BackwardPass finish() {
    const int zero = builder_.emit(
        {"cast", {builder_.emit({"constant", {}, 0.0})}, static_cast<int>(DType::float32)});
    std::vector<int> wanted;  // These two are numbers in `tensors_`.
    std::vector<int> computed;
    std::vector<int> results;
    for (const int input : request_.wanted) {
      int tensor = totals_.at(input).value_or(new_tensor({builder_, zero}));
      if (row_dims_ > 0)
        tensor = new_tensor(along("gradient_for", {tensors_[tensor], {builder_, values_[input]}}));
      wanted.push_back(tensor);
      if (tensor < first_input_ || std::ranges::count(computed, tensor) > 0) continue;
      computed.push_back(tensor);
      results.push_back(tensors_[tensor].value);
    }

    BackwardPass pass;
    const std::vector<bool> needed = builder_.needed_by(results);
    std::vector<int> read;
    for (int value = 0; value < first_node_; ++value) {
      if (value >= first_input_ && !needed[value]) continue;
      read.push_back(value);
      if (value >= first_output_) {
        pass.outputs.push_back(value - first_output_);
      } else if (value >= first_input_) {
        pass.inputs.push_back(value - first_input_);
      }
    }
    pass.graph = builder_.finish(read, results);
    for (const int tensor : wanted) {
      const auto place = static_cast<int>(std::ranges::find(computed, tensor) - computed.begin());
      pass.gradients.push_back(tensor < first_input_ ? tensor : pass.graph.input_count + place);
    }
    return pass;
  }

  const Checks& check_;
  const detail::Graph& forward_;
  const BackwardRequest& request_;
  const int row_dims_;
  // The builder's inputs are the given gradients, and then the forward inputs and outputs.
  const int first_input_, first_output_, first_node_;
  symbolic::GraphBuilder builder_;
  /// For each value of the forward graph, its number in the builder.
  std::vector<int> values_;
  /// The gradients that PyTorch would hold as separate tensors. Two of them must not share memory
  /// even if their formulas are equal, because their owner may change one in place.
  std::vector<Symbol> tensors_;
  /// For each value of the forward graph, which of `tensors_` is its gradient so far.
  std::vector<std::optional<int>> totals_;
};

}  // namespace

BackwardPass derive_backward(const Checks& check, const detail::Graph& forward,
                             const BackwardRequest& request) {
  if (!rows::is_along_rows(forward)) return Differentiation(check, forward, request, 0).run();
  const rows::Expanded expanded = rows::expand(check, forward);
  return Differentiation(check, expanded.graph, request, expanded.dims).run();
}

}  // namespace tiletune::ops

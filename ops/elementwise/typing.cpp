#include "ops/elementwise/typing.h"

#include <cmath>
#include <optional>

#include "ops/elementwise/records.h"
#include "ops/record/schema.h"
#include "tiletune/elementwise.h"

namespace tiletune::ops {
namespace {

using Standing = ValueType::Standing;

enum class Typing : std::uint8_t {
  promoted,  ///< The operands' common type.
  numeric,   ///< The same, but not bool.
  scaled,    ///< That of the first two. The third multiplies the second.
  floating,  ///< Integers become float32.
  floats_only,
  integral,    ///< The common type, which is no float.
  as_input,    ///< That of the first, to which the others are rounded.
  comparison,  ///< Compares in the common type, and gives bool.
  mask_first,  ///< The first is bool, and the result has the others' common type.
  mask_last,
  widened,  ///< The 16-bit floats become float32, as under autocast.
  cast,
  constant,
  unchanged,
  // The rest are for expressions along rows: see ops/rows/expansion.h.
  composite,  ///< It is taken apart before it is typed.
  summed,     ///< The operand's type, but integers become int64.
  as_first,
  as_second,  ///< That of the second operand, which is a float.
  length,
  epsilon,
  dropped,
};

struct OperatorInfo {
  std::string_view name;
  int operands;
  Typing typing;
};

#define TILETUNE_INFO(op, count, typing) {#op, count, Typing::typing},
constexpr OperatorInfo operator_table[] = {
    TILETUNE_ELEMENTWISE_OPERATORS(TILETUNE_INFO)  //
    {"widen", 1, Typing::widened},
    {"cast", 1, Typing::cast},
    {"constant", 0, Typing::constant},
    {"mean", 1, Typing::composite},
    {"var", 2, Typing::composite},
    {"softmax", 1, Typing::composite},
    {"log_softmax", 1, Typing::composite},
    {"layer_norm", 4, Typing::composite},
    {"rms_norm", 3, Typing::composite},
    {"alpha_dropout", 4, Typing::composite},
    {"expect_size", 1, Typing::composite},
    {"sum", 1, Typing::summed},
    {"amax", 1, Typing::as_first},
    {"amin", 1, Typing::as_first},
    {"drop_dims", 1, Typing::as_first},
    {"add_dims", 1, Typing::as_first},
    {"sum_like", 2, Typing::as_first},
    {"spread_like", 2, Typing::as_first},
    {"gradient_for", 2, Typing::as_second},
    {"cast_like", 2, Typing::as_second},
    {"detach", 1, Typing::unchanged},
    {"row_length", 1, Typing::length},
    {"default_epsilon", 1, Typing::epsilon},
    {"dropout", 4, Typing::dropped},
};
#undef TILETUNE_INFO

const OperatorInfo& info_of(const Checks& check, const std::string& op) {
  const auto* const info = std::ranges::find(operator_table, op, &OperatorInfo::name);
  if (info == std::end(operator_table)) check.fail("there is no elementwise operator \"{}\"", op);
  return *info;
}

int category(DType dtype) { return dtype == DType::boolean ? 0 : is_floating(dtype) ? 2 : 1; }

bool is_unsigned(DType dtype) {
  return dtype == DType::uint8 || dtype == DType::uint16 || dtype == DType::uint32 ||
         dtype == DType::uint64;
}

/// `standing` is the result's: a float number among tensors counts as float32.
DType common_type(const Checks& check, std::span<const ValueType> values, Standing standing) {
  std::optional<DType> result;
  for (const Standing level : {Standing::tensor, Standing::zero_dim, Standing::number}) {
    std::optional<DType> own;
    for (const ValueType& value : values) {
      if (value.standing == level) own = own ? promote(check, *own, value.dtype) : value.dtype;
    }
    if (own == DType::float64 && level == Standing::number && standing != Standing::number)
      own = DType::float32;
    if (own && (!result || category(*own) > category(*result))) result = own;
  }
  return result.value();
}

TypedNode type_along_rows(const Checks& check, const std::string& op, Typing typing,
                          std::span<const ValueType> operands) {
  const DType first = operands[0].dtype;
  const DType dtype = operands[typing == Typing::as_second ? 1 : 0].dtype;
  // A backward pass is derived without types, and would carry a gradient through the integers.
  const bool may_have_gradient = is_floating(first) && operands[0].standing != Standing::number;
  const bool needs_float = op == "cast_like"
                               ? may_have_gradient
                               : typing == Typing::as_second || typing == Typing::dropped;
  if (needs_float && !is_floating(dtype))
    check.fail("{} does not take {}", op == "cast_like" ? "type_as" : op, name_of(dtype));
  if (typing == Typing::dropped) {
    if (operands[1].standing != Standing::number) check.fail("dropout's p must be a number");
    for (const ValueType& word : operands.subspan(2)) {
      if (word.standing == Standing::tensor || category(word.dtype) != 1)
        check.fail("dropout's seed and offset must be integers, or 0-dim tensors of them");
    }
  }
  const ValueType result =
      typing == Typing::length    ? ValueType(DType::int64, Standing::number)
      : typing == Typing::epsilon ? ValueType(DType::float64, Standing::number)
      : op == "cast_like" ? ValueType(dtype, std::max(operands[0].standing, Standing::zero_dim))
      : typing == Typing::summed && !is_floating(first) ? ValueType(DType::int64, Standing::tensor)
                                                        : ValueType(dtype, Standing::tensor);
  return {result, {first}};
}

/// Whether the graph spells the value with a minus sign.
bool is_negated(const Graph& graph, int value) {
  if (value < graph.input_count) return false;
  const Graph::Node& node = graph.nodes[value - graph.input_count];
  return node.op == "neg" || (node.op == "constant" && node.value.as<double>() < 0);
}

/// Among numbers alone, the arithmetic is Python's: True + True is 2, and 2 ** -1 is 0.5.
DType least_type_of_numbers(const Graph& graph, const Graph::Node& node) {
  if (node.op == "pow" && is_negated(graph, node.operands[1])) return DType::float64;
  return node.op == "add" || node.op == "sub" || node.op == "neg" ? DType::int64 : DType::boolean;
}

TypedNode type_of(const Checks& check, const Graph& graph, const Graph::Node& node,
                  std::span<const ValueType> operands) {
  const Typing typing = info_of(check, node.op).typing;
  if (typing == Typing::constant) return {{node.value.dtype(), Standing::number}};
  if (typing == Typing::unchanged) return {operands[0], {operands[0].dtype}};
  const Standing standing = std::ranges::max(operands, {}, &ValueType::standing).standing;
  if (typing == Typing::cast) {
    return {{static_cast<DType>(node.value.as<int>()), std::max(standing, Standing::zero_dim)},
            {operands[0].dtype}};
  }

  for (const ValueType& operand : operands) check.is_computable("an operand", operand.dtype);
  if (typing > Typing::composite) return type_along_rows(check, node.op, typing, operands);
  const bool has_mask = typing == Typing::mask_first || typing == Typing::mask_last;
  const std::size_t mask = typing == Typing::mask_first ? 0 : 2;
  const auto values = has_mask || typing == Typing::scaled ? operands.subspan(mask == 0 ? 1 : 0, 2)
                      : typing == Typing::as_input         ? operands.first(1)
                                                           : operands;
  DType common = common_type(check, values, standing);
  if (standing == Standing::number)
    common = promote(check, common, least_type_of_numbers(graph, node));
  if (typing == Typing::floating && !is_floating(common))
    common = standing == Standing::number ? DType::float64 : DType::float32;
  if (typing == Typing::widened && is_16_bit_float(common)) common = DType::float32;

  if ((typing == Typing::floats_only && !is_floating(common)) ||
      (typing == Typing::integral && is_floating(common)) ||
      ((typing == Typing::numeric || typing == Typing::as_input) && common == DType::boolean)) {
    check.fail("{} does not take {}", node.op, name_of(common));
  }
  if (typing == Typing::scaled && is_floating(operands[2].dtype) && !is_floating(common)) {
    check.fail("alpha is a float, and the operands are {}", name_of(common));
  }
  if (has_mask && operands[mask].dtype != DType::boolean) {
    check.fail("the mask of {} is {}, and must be bool", node.op, name_of(operands[mask].dtype));
  }

  TypedNode typed{{typing == Typing::comparison ? DType::boolean : common, standing},
                  std::vector(operands.size(), common),
                  typing == Typing::comparison || typing == Typing::as_input};
  if (has_mask) typed.operands[mask] = DType::boolean;
  return typed;
}

}  // namespace

DType promote(const Checks& check, DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == high || category(low) != category(high)) return high;
  if (high == DType::bfloat16) return DType::float32;
  if ((low != DType::uint8 && is_unsigned(low)) || is_unsigned(high)) {
    check.fail("{} and {} have no common type", name_of(a), name_of(b));
  }
  return high == DType::int8 ? DType::int16 : high;
}

ValueType::ValueType(const Value& value)
    : dtype(value.tensor() != nullptr ? value.tensor()->dtype() : value.number().dtype()),
      standing(value.tensor() == nullptr     ? Standing::number
               : value.tensor()->rank() == 0 ? Standing::zero_dim
                                             : Standing::tensor) {}

void check_graph(const Checks& check, const Graph& graph) {
  if (graph.input_count < 0 || graph.outputs.empty() ||
      graph.input_count + graph.outputs.size() > max_arguments) {
    check.fail("it has {} inputs and {} outputs, and needs an output and at most {} of both",
               graph.input_count, graph.outputs.size(), max_arguments);
  }
  if (graph.nodes.size() > detail::max_fused_nodes)
    check.fail("it has {} nodes, and the limit is {}", graph.nodes.size(), detail::max_fused_nodes);

  int known = graph.input_count;
  const auto check_references = [&](const std::vector<int>& references) {
    for (const int reference : references) {
      if (reference < 0 || reference >= known)
        check.fail("value {} is used before it is computed", reference);
    }
  };
  for (const Graph::Node& node : graph.nodes) {
    const int wanted = is_product(node) ? 2 : info_of(check, node.op).operands;
    if (std::ssize(node.operands) != wanted)
      check.fail("{} takes {} operands, not {}", node.op, wanted, node.operands.size());
    if (node.op == "cast" && node.value.as<std::uint64_t>() >= detail::dtype_count)
      check.fail("a cast names no type");
    check_references(node.operands);
    ++known;
  }
  check_references(graph.outputs);
}

std::vector<TypedNode> infer_types(const Checks& check, const Graph& graph,
                                   std::span<const ValueType> inputs) {
  std::vector<TypedNode> typed;
  for (const ValueType& input : inputs) typed.push_back({input});
  for (const Graph::Node& node : graph.nodes) {
    std::vector<ValueType> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(),
                           [&](int operand) { return typed[operand].result; });
    typed.push_back(type_of(check, graph, node, operands));
  }
  return typed;
}

void NumberRange::require(const Checks& check, Scalar number) const {
  if (!nonzero.empty() && number.as<double>() == 0) check.fail("{} must not be 0", nonzero);
  if (is_chance && !(number.as<double>() >= 0 && number.as<double>() <= 1))
    check.fail("dropout's p is {}, and must be from 0 to 1", number.as<double>());
  if (number.as<double>() < lowest || number.as<double>() > highest) {
    check.fail("the number {:.0f} must be from {:.0f} to {:.0f} beside these integers",
               number.as<double>(), lowest, highest);
  }
}

std::vector<NumberRange> number_ranges(const Checks& check, const Graph& graph,
                                       std::span<const TypedNode> types) {
  std::vector<NumberRange> ranges;
  const auto limit = [&](const NumberRange& range) {
    if (types[range.input].result.standing != Standing::number) return;
    if (range.input < graph.input_count) {
      ranges.push_back(range);
    } else if (const Graph::Node& source = graph.nodes[range.input - graph.input_count];
               source.op == "constant") {
      range.require(check, source.value);
    }
  };
  const TypedNode* typed = types.data() + graph.input_count;
  for (const Graph::Node& node : graph.nodes) {
    if (const auto* const record = find_elementwise_record(node.op); record && record->nonzero) {
      const std::string_view parameter = split(record->signature, ',')[*record->nonzero];
      limit({node.operands[*record->nonzero], -INFINITY, INFINITY, split(parameter, '=')[0]});
    }
    if (node.op == "dropout") limit({node.operands[1], -INFINITY, INFINITY, {}, true});
    const DType dtype = (typed++)->result.dtype;
    if (category(dtype) != 1 ||
        !(node.op.starts_with("clamp") || node.op == "where" || node.op == "pow"))
      continue;
    const double highest = std::ldexp(1, 8 * size_of(dtype) - (is_unsigned(dtype) ? 0 : 1)) - 1;
    const double lowest = is_unsigned(dtype) ? -highest : -highest - 1;
    for (std::size_t i = 0; i < node.operands.size(); ++i)
      limit({node.operands[i], node.op == "pow" && i == 1 ? 0 : lowest, highest});
  }
  return ranges;
}

std::vector<DType> output_types(const Checks& check, const Graph& graph,
                                std::span<const TypedNode> types,
                                std::span<const TensorView> outputs) {
  if (outputs.size() != graph.outputs.size())
    check.fail("it has {} outputs, and is given {}", graph.outputs.size(), outputs.size());
  std::vector<DType> dtypes;
  for (const TensorView& output : outputs) {
    const DType result = types[graph.outputs[dtypes.size()]].result.dtype;
    if (!can_cast(result, output.dtype())) {
      check.fail("the result is {}, which cannot be written to an output of {}", name_of(result),
                 name_of(output.dtype()));
    }
    dtypes.push_back(output.dtype());
  }
  return dtypes;
}

bool can_cast(DType from, DType to) { return category(from) <= category(to); }

}  // namespace tiletune::ops

#include "ops/rows/expression.h"

#include <list>

#include "ops/elementwise/iteration.h"
#include "ops/elementwise/source.h"
#include "ops/fill.h"
#include "ops/lines/call.h"
#include "ops/rows/source.h"
#include "ops/shapes.h"

namespace tiletune::ops::rows {
namespace {

// A call also has a tensor that gives the layout.
constexpr int most_row_arguments = lines::most_arguments - 1;

bool has_op(const Graph& graph, std::string_view op) {
  return std::ranges::count(graph.nodes, op, &Graph::Node::op) > 0;
}

/// As `dropout_bits` takes it, from what a contiguous tensor has become.
unsigned order_of(const Dims& strides) {
  unsigned order = 0;
  for (const std::int64_t own : strides) {
    const auto depth = std::ranges::count_if(strides, [=](auto other) { return other < own; });
    order = order << 4 | static_cast<unsigned>(depth);
  }
  return std::ranges::is_sorted(strides, std::greater{}) ? 0 : order;
}

/// A sum in another order may be rounded the other way. If it is rounded to a narrower type than an
/// output's, that output must be allowed a step of the narrower.
std::optional<double> tolerance_for(const Graph& graph, std::span<const TypedNode> types,
                                    const Schedule& schedule, std::span<const DType> outputs) {
  double of_steps = 0;
  for (int value = graph.input_count; value < std::ssize(types); ++value) {
    const DType dtype = types[value].result.dtype;
    if (!is_floating(dtype) || !schedule.is_read[value] || schedule.after[value] == 0) continue;
    const bool converts = graph.nodes[value - graph.input_count].op.starts_with("cast");
    const bool is_widened = !converts && size_of(dtype) < 4;
    of_steps = std::max(of_steps, detail::usual_tolerance(is_widened ? DType::float32 : dtype));
  }
  double loosest = of_steps;
  bool is_too_tight = false;
  for (const DType dtype : outputs) {
    if (!is_floating(dtype)) continue;
    is_too_tight |= detail::usual_tolerance(dtype) < of_steps;
    loosest = std::max(loosest, detail::usual_tolerance(dtype));
  }
  return is_too_tight ? std::optional(loosest) : std::nullopt;
}

std::vector<unsigned> inputs_of_dropouts(const Graph& graph) {
  std::vector<unsigned> inputs(graph.input_count);
  std::vector<unsigned> found;
  for (int i = 0; i < graph.input_count; ++i) inputs[i] = 1U << i;
  for (const Graph::Node& node : graph.nodes) {
    unsigned own = node.op == "spread_like" ? inputs[node.operands[1]] : 0;
    for (const int operand : data_operands(node)) own |= inputs[operand];
    if (node.op == "dropout") found.push_back(own);
    inputs.push_back(own);
  }
  return found;
}

}  // namespace

/// The sizes to which a call's inputs broadcast, and how each input lies along the rows.
class Expression::Sizes {
 public:
  Sizes(Expression& owner, std::span<const Value> given) : dims_(owner.expanded_.dims) {
    const Typed& typed = owner.typed(given);
    for (std::size_t i = 0; i < given.size(); ++i) {
      const bool lacks = typed.lacks_row_dims[i];
      if (lacks && given[i].tensor()->rank() + dims_ > max_rank)
        owner.check().fail("with the reduced dimensions, an input has more than {}", max_rank);
      values_[i] = lacks ? restored_.emplace_back(with_row_dims(*given[i].tensor())) : given[i];
    }
    inputs = std::span(values_).first(given.size());
    all = broadcast_sizes(owner.check(), inputs);
    if (all.size() < dims_) {
      owner.check().fail("it works along the last {} dimensions, and its inputs broadcast to {}",
                         dims_, to_string(all));
    }
    for (int dim = 0; dim < all.size(); ++dim) (dim < batch() ? count : length) *= all[dim];
    for (std::size_t i = 0; i < given.size(); ++i)
      extents |= static_cast<std::uint64_t>(extent_of(inputs[i].tensor())) << 2 * i;
  }

  /// How many dimensions come before the row's.
  int batch() const { return all.size() - dims_; }
  Extent extent(std::size_t input) const { return static_cast<Extent>(extents >> 2 * input & 3); }

  TensorView with_row_dims(TensorView tensor) const {
    for (int i = 0; i < dims_; ++i) tensor = unsqueezed(tensor, tensor.rank());
    return tensor;
  }

  /// The input whose layout the kernel follows, with the sizes of all.
  TensorView guide(const Checks& check) const {
    const auto weight = [](const Value& input) {
      const TensorView* const x = input.tensor();
      return x == nullptr ? std::tuple(std::int64_t{-1}, false, false)
                          : std::tuple(x->numel(), is_floating(x->dtype()),
                                       x->rank() > 0 && x->stride(-1) == 1);
    };
    const TensorView* const largest = std::ranges::max_element(inputs, {}, weight)->tensor();
    if (largest == nullptr) check.fail("one of its inputs must be a tensor");
    return broadcast_to(*largest, all);
  }

  /// Each has the row's dimensions, or broadcasts to them.
  std::span<const Value> inputs;
  Dims all;
  /// There are `count` rows of `length` elements.
  std::int64_t count = 1, length = 1;
  /// Two bits for each input.
  std::uint64_t extents = 0;

 private:
  Extent extent_of(const TensorView* tensor) const {
    if (tensor == nullptr) return Extent::single;
    std::int64_t own = 1;
    for (int dim = std::max(tensor->rank() - dims_, 0); dim < tensor->rank(); ++dim)
      own *= tensor->sizes()[dim];
    if (own != length) return own == 1 ? Extent::single : Extent::partial;
    return tensor->numel() == length && count != 1 && length > 1 ? Extent::shared : Extent::full;
  }

  int dims_;
  std::array<Value, max_arguments> values_;
  std::list<TensorView> restored_;
};

Expression::Expression(std::string name, const Graph& graph)
    : name_(std::move(name)), expanded_(expand(check(), graph)) {
  if (graph.input_count + std::ssize(graph.outputs) > most_row_arguments)
    check().fail("along rows, it has at most {} inputs and outputs", most_row_arguments);
  dropped_inputs_ = inputs_of_dropouts(graph_);
}

const Expression::Typed& Expression::typed(std::span<const Value> inputs) {
  return typed_.get({check(), graph_, inputs, {}}, [&] {
    Typed made;
    made.types = infer_types(check(), graph_, std::vector<ValueType>(inputs.begin(), inputs.end()));
    for (const int output : graph_.outputs) made.results.push_back(made.types[output].result.dtype);
    made.lacks_row_dims = without_row_dims(check(), graph_, made.types);
    made.ranges = number_ranges(check(), graph_, made.types);
    return made;
  });
}

const Schedule& Expression::schedule(std::span<const Value> inputs, const Sizes& sizes) {
  return schedules_.get({{check(), graph_, inputs, {}}, sizes.extents}, [&] {
    std::vector<Extent> extents(inputs.size());
    for (std::size_t i = 0; i < extents.size(); ++i) extents[i] = sizes.extent(i);
    return Schedule(check(), graph_, extents);
  });
}

const Kernel& Expression::kernel(std::span<const Value> inputs, std::span<const TensorView> outputs,
                                 const Sizes& sizes, unsigned order) {
  return kernels_.get({{check(), graph_, inputs, outputs}, sizes.extents, order}, [&] {
    const std::vector<TypedNode>& types = typed(inputs).types;
    const Schedule& scheduled = schedule(inputs, sizes);
    const std::vector<DType> results = output_types(check(), graph_, types, outputs);
    const auto [source, passes] = generate(name_, graph_, types, scheduled, results, order);
    KernelSpec spec{.name = name_,
                    .source = source,
                    .options = {"--minimal"},
                    .algorithms = lines::algorithms_for(entry_of(name_), {{}, passes}),
                    .borrow = true};
    spec.tolerance = tolerance_for(graph_, types, scheduled, results);
    // A value must have the same bits each time that it is computed, or it would differ from its
    // own maximum: by enough, if it is huge, to make a softmax overflow.
    if (has_op(graph_, "amax") || has_op(graph_, "amin")) spec.options.emplace_back("--fmad=false");
    return Kernel(std::move(spec));
  });
}

Dims Expression::result_sizes(std::span<const Value> inputs, const Sizes& sizes, std::size_t n) {
  const int value = graph_.outputs[n];
  const Schedule& scheduled = schedule(inputs, sizes);
  if (is_place_sum(graph_, scheduled, value))
    return inputs[graph_.nodes[value - graph_.input_count].operands[1]].tensor()->sizes();
  const bool lacks = typed(inputs).lacks_row_dims[value];
  if (!lacks && scheduled.extents[value] != Extent::single) return sizes.all;
  return lines::sizes_across(sizes.all, lines::dims_from(sizes.batch(), sizes.all.size()), !lacks);
}

detail::Fused::Results Expression::results(std::span<const Value> inputs) {
  const Sizes sizes(*this, inputs);
  detail::Fused::Results found{sizes.all, result_strides(sizes.all, sizes.inputs),
                               typed(inputs).results};
  for (std::size_t i = 0; i < found.dtypes.size(); ++i) {
    const Dims own = result_sizes(inputs, sizes, i);
    found.each.emplace_back(nullptr, found.dtypes[i], own,
                            own == sizes.all ? found.strides : contiguous_strides(own));
  }
  return found;
}

std::string Expression::source(std::span<const Value> inputs) {
  const Typed& types = typed(inputs);
  return generate(name_, graph_, types.types, schedule(inputs, Sizes(*this, inputs)), types.results,
                  0)
      .source;
}

void Expression::check_call(std::span<const Value> inputs, std::span<const TensorView> outputs,
                            const Sizes& sizes) {
  if (outputs.size() != graph_.outputs.size())
    check().fail("it has {} outputs, and is given {}", graph_.outputs.size(), outputs.size());
  for (const NumberRange& range : typed(inputs).ranges)
    range.require(check(), inputs[range.input].number());
  for (const auto& [dim, size] : expanded_.expected_sizes) {
    if (-dim > sizes.all.size() || sizes.all[sizes.all.size() + dim] != size) {
      check().fail("normalized_shape has {} for dimension {}, and the inputs broadcast to {}", size,
                   dim, to_string(sizes.all));
    }
  }
  // Each element of the whole draws for itself, so a broadcast one would get several masks.
  for (const unsigned chosen : dropped_inputs_) {
    std::array<Value, max_arguments> own;
    std::size_t count = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if ((chosen >> i & 1) != 0) own[count++] = sizes.inputs[i];
    }
    const Dims dropped = broadcast_sizes(check(), std::span(own).first(count));
    if (TensorView(nullptr, DType::uint8, dropped).numel() < sizes.count * sizes.length) {
      check().fail("dropout cannot be fused on a value of sizes {}, which is broadcast to {}",
                   to_string(dropped), to_string(sizes.all));
    }
  }
  for (const TensorView& output : outputs) {
    check().has_distinct_elements(output);
    for (const TensorView& other : std::span(outputs.data(), &output))
      check().is_apart("an output", output, {{"another", other}});
    for (const Value& input : inputs) {
      if (input.tensor() == nullptr) continue;
      output.sizes() == sizes.all&& input.tensor()->sizes() == sizes.all
          ? check().is_apart_or_same(output, "an input", *input.tensor())
          : check().is_apart("an output", output, {{"an input", *input.tensor()}});
    }
  }
}

void Expression::run(std::span<const Value> inputs, std::span<const TensorView> outputs,
                     Stream stream) {
  const Sizes sizes(*this, inputs);
  check_call(inputs, outputs, sizes);
  const Schedule& scheduled = schedule(inputs, sizes);

  ArgumentList list;
  unsigned per_line = 0;
  unsigned place_sums = 0;
  const auto add = [&](Argument::Role role, const TensorView& tensor, Extent extent) {
    if (extent == Extent::single) per_line |= 1U << list.all().size();
    list.add(role, broadcast_to(tensor, sizes.all));
  };
  list.add(Argument::Role::in, sizes.guide(check()));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value& input = sizes.inputs[i];
    input.tensor() != nullptr ? add(Argument::Role::in, *input.tensor(), sizes.extent(i))
                              : list.add(input.number());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const int value = graph_.outputs[i];
    const bool is_per_row = scheduled.extents[value] == Extent::single || sizes.length == 1;
    const bool lacks = is_per_row && outputs[i].rank() == sizes.batch();
    const TensorView output = lacks ? sizes.with_row_dims(outputs[i]) : outputs[i];
    const Dims wanted = result_sizes(inputs, sizes, i);
    check().has_sizes("an output", wanted.size() == output.rank() ? output : outputs[i], wanted);
    if (is_place_sum(graph_, scheduled, value)) {
      place_sums |= 1U << list.all().size();
      if (sizes.count == 0) fill(output, 0, stream);
    } else if (sizes.length == 0 && output.numel() > 0) {
      check().fail("the rows of a tensor of sizes {} are empty, and so have no result",
                   to_string(sizes.all));
    }
    add(Argument::Role::out, output, scheduled.extents[value]);
  }
  if (sizes.count * sizes.length == 0) return;

  // Dropout counts through the elements in their logical order, which must stay known.
  const bool draws = !dropped_inputs_.empty();
  if (draws) list.add(Argument::Role::in, TensorView(nullptr, DType::uint8, sizes.all));
  const lines::Arrangement arrangement(
      list.all(), lines::dims_from(expanded_.dims == 0 ? 0 : sizes.batch(), sizes.all.size()));
  const unsigned order = draws ? order_of(list.all().back().tensor.strides()) : 0;
  if (draws) list.remove_last();
  for (int i = 0; place_sums >> i != 0; ++i) {
    TensorView& tensor = list.all()[i].tensor;
    if (lines::has(place_sums, i)) tensor = arrangement.edge_of(tensor, false);
  }
  arrangement.finish(list, per_line, !draws && place_sums == 0);
  kernel(inputs, outputs, sizes, order).call(stream, list.all());
}

}  // namespace tiletune::ops::rows

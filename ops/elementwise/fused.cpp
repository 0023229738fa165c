#include "tiletune/fused.h"

#include "ops/elementwise/iteration.h"
#include "ops/elementwise/memo.h"
#include "ops/elementwise/plans.h"
#include "ops/elementwise/source.h"
#include "tiletune/elementwise.h"

namespace tiletune {

class Fused::State {
 public:
  /// What follows from the inputs' types.
  struct Variant {
    std::vector<ops::TypedNode> types;
    std::vector<DType> results;
  };

  struct Compiled {
    Kernel kernel;
    std::vector<ops::NumberRange> ranges;
  };

  State(std::string name, Graph graph) : name_(std::move(name)), graph_(std::move(graph)) {
    check_graph(check(), graph_);
  }

  ops::Checks check() const { return ops::Checks(name_); }

  const Variant& variant(std::span<const Value> inputs) {
    return variants_.get(signature(inputs, {}), [&] {
      Variant made{
          infer_types(check(), graph_, std::vector<ops::ValueType>(inputs.begin(), inputs.end())),
          {}};
      for (const int output : graph_.outputs)
        made.results.push_back(made.types[output].result.dtype);
      return made;
    });
  }

  std::string source(const Variant& typed, std::span<const DType> outputs) const {
    return generate_source(graph_, typed.types, outputs);
  }

  const Compiled& compiled(std::span<const Value> inputs, std::span<const TensorView> outputs) {
    if (outputs.size() != graph_.outputs.size())
      check().fail("it has {} outputs, and is given {}", graph_.outputs.size(), outputs.size());
    return kernels_.get(signature(inputs, outputs), [&] {
      const Variant& typed = variant(inputs);
      std::vector<DType> dtypes;
      for (const TensorView& output : outputs) {
        const DType result = typed.results[dtypes.size()];
        if (!ops::can_cast(result, output.dtype())) {
          check().fail("the result is {}, which cannot be written to an output of {}",
                       name_of(result), name_of(output.dtype()));
        }
        dtypes.push_back(output.dtype());
      }
      return Compiled{
          Kernel(ops::elementwise_spec(name_, source(typed, dtypes), std::ssize(graph_.nodes))),
          number_ranges(check(), graph_, typed.types)};
    });
  }

 private:
  /// A byte for each argument. It is shifted together in registers: comparing bytes that were
  /// stored one by one a moment ago stalls the processor.
  struct Signature {
    void append(int byte) {
      high = high << 8 | low >> 120;
      low = low << 8 | byte;
    }
    bool operator==(const Signature&) const = default;

    __uint128_t high = 0, low = 0;
    static_assert(2 * sizeof(low) >= max_arguments);
  };

  Signature signature(std::span<const Value> inputs, std::span<const TensorView> outputs) const {
    if (std::ssize(inputs) != graph_.input_count)
      check().fail("it has {} inputs, and is given {}", graph_.input_count, inputs.size());
    Signature bytes;
    for (const Value& input : inputs) {
      const ops::ValueType type(input);
      bytes.append(static_cast<int>(type.standing) << 4 | static_cast<int>(type.dtype));
    }
    for (const TensorView& output : outputs) bytes.append(static_cast<int>(output.dtype()));
    return bytes;
  }

  std::string name_;
  Graph graph_;
  ops::Memo<Signature, Variant> variants_;
  ops::Memo<Signature, Compiled> kernels_;
};

Fused::Fused(std::string name, Graph graph)
    : state_(std::make_shared<State>(std::move(name), std::move(graph))) {}

void Fused::operator()(std::span<const Value> inputs, std::span<const TensorView> outputs,
                       Stream stream) const {
  const auto& [kernel, ranges] = state_->compiled(inputs, outputs);
  for (const ops::NumberRange& range : ranges)
    range.require(state_->check(), inputs[range.input].number());
  const ops::Iteration iteration(state_->check(), inputs, outputs);
  if (!iteration.arguments().empty()) kernel.call(stream, iteration.arguments());
}

Fused::Results Fused::results(std::span<const Value> inputs) const {
  const Dims sizes = broadcast_sizes(state_->check(), inputs);
  return {sizes, ops::result_strides(sizes, inputs), state_->variant(inputs).results};
}

std::string Fused::source(std::span<const Value> inputs) const {
  const State::Variant& variant = state_->variant(inputs);
  return state_->source(variant, variant.results);
}

void copy(const TensorView& input, const TensorView& output, Stream stream) {
  static auto& casts = *new ops::Memo<DType, Fused>;
  const Fused& cast = casts.get(output.dtype(), [&] {
    return Fused("cast", {1, {{"cast", {0}, static_cast<int>(output.dtype())}}, {1}});
  });
  cast(std::array{Value(input)}, {&output, 1}, stream);
}

}  // namespace tiletune

// An expression that works along rows, or draws random numbers, as one kernel of lines.
#pragma once

#include "ops/elementwise/memo.h"
#include "ops/elementwise/signature.h"
#include "ops/rows/expansion.h"
#include "ops/rows/schedule.h"
#include "tiletune/kernel.h"

namespace tiletune::ops::rows {

/// Its members do what those of `detail::Fused` do.
class Expression {
 public:
  Expression(std::string name, const Graph& graph);

  /// An output that has one element for each row may keep the row's dimensions, or lack them.
  void run(std::span<const Value> inputs, std::span<const TensorView> outputs, Stream stream);
  detail::Fused::Results results(std::span<const Value> inputs);
  std::string source(std::span<const Value> inputs);

 private:
  struct Typed {
    std::vector<TypedNode> types;
    std::vector<DType> results;
    std::vector<bool> lacks_row_dims;
    std::vector<NumberRange> ranges;
  };
  class Sizes;

  /// What a kernel is compiled for: the types, the inputs' extents, and dropout's order.
  struct Key {
    bool operator==(const Key&) const = default;

    Signature types;
    std::uint64_t extents;
    unsigned order = 0;
  };

  Checks check() const { return Checks(name_); }
  const Typed& typed(std::span<const Value> inputs);
  const Schedule& schedule(std::span<const Value> inputs, const Sizes& sizes);
  const Kernel& kernel(std::span<const Value> inputs, std::span<const TensorView> outputs,
                       const Sizes& sizes, unsigned order);
  void check_call(std::span<const Value> inputs, std::span<const TensorView> outputs,
                  const Sizes& sizes);
  /// The sizes of the `n`th result.
  Dims result_sizes(std::span<const Value> inputs, const Sizes& sizes, std::size_t n);

  std::string name_;
  Expanded expanded_;
  const Graph& graph_ = expanded_.graph;
  /// For each dropout, a bit for each input that gives its operand its sizes.
  std::vector<unsigned> dropped_inputs_;
  Memo<Signature, Typed> typed_;
  Memo<Key, Schedule> schedules_;
  Memo<Key, Kernel> kernels_;
};

}  // namespace tiletune::ops::rows

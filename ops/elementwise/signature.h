#pragma once

#include "ops/elementwise/typing.h"

namespace tiletune::ops {

/// The types of a call of an expression, as a byte for each argument. They are shifted together in
/// registers: comparing bytes that were stored one by one a moment ago stalls the processor.
class Signature {
 public:
  /// Throws on a wrong count of inputs.
  Signature(const Checks& check, const Graph& graph, std::span<const Value> inputs,
            std::span<const TensorView> outputs) {
    if (std::ssize(inputs) != graph.input_count)
      check.fail("it has {} inputs, and is given {}", graph.input_count, inputs.size());
    for (const Value& input : inputs) {
      const ValueType type(input);
      append(static_cast<int>(type.standing) << 4 | static_cast<int>(type.dtype));
    }
    for (const TensorView& output : outputs) append(static_cast<int>(output.dtype()));
  }

  bool operator==(const Signature&) const = default;

 private:
  void append(int byte) {
    high_ = high_ << 8 | low_ >> 120;
    low_ = low_ << 8 | byte;
  }

  __uint128_t high_ = 0, low_ = 0;
  static_assert(2 * sizeof(low_) >= max_arguments);
};

}  // namespace tiletune::ops

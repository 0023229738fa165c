// Which values of an expression vary along its rows, and in which round each total can be taken.
#pragma once

#include "ops/elementwise/typing.h"

namespace tiletune::ops::rows {

/// How a value lies along a row.
enum class Extent : std::uint8_t {
  single,   ///< It has one element for each row.
  partial,  ///< It is broadcast along some of a row's dimensions, but not all.
  full,
  /// A full input that all the rows share, as a weight is; or an output that is its gradient.
  shared,
};

/// By value, whether it lacks the row's dimensions, as a sum without `keepdim` does. Throws if such
/// a value meets one that has them.
std::vector<bool> without_row_dims(const Checks& check, const Graph& graph,
                                   std::span<const TypedNode> types);

/// The operands whose elements a node reads. Others give it only a type, an extent or a seed.
std::span<const int> data_operands(const Graph::Node& node);

struct Schedule {
  Schedule(const Checks& check, const Graph& graph, std::span<const Extent> inputs);

  // By value.
  std::vector<Extent> extents;
  /// Whether it combines a row's elements.
  std::vector<bool> is_total;
  /// How many rounds must end before it is known.
  std::vector<int> after;
  /// Whether the outputs depend on its elements.
  std::vector<bool> is_read;

  int rounds = 0;
};

}  // namespace tiletune::ops::rows

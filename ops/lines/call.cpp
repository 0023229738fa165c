#include "ops/lines/call.h"

#include "ops/elementwise/iteration.h"

namespace tiletune::ops::lines {
namespace {

/// An argument as a tensor of the first one's sizes.
TensorView expanded(const Checks& check, int index, const Argument& argument, const Dims& sizes,
                    DimSet along, bool is_per_line) {
  const TensorView& tensor = argument.tensor;
  if (is_per_line) {
    if (tensor.sizes() != sizes_across(sizes, along, tensor.rank() == sizes.size()))
      check.fail("argument {} has sizes {}, and to have an element for each line must have {}",
                 index, to_string(tensor.sizes()), to_string(sizes_across(sizes, along, false)));
    return repeated(tensor, along, sizes);
  }
  if (argument.is_written() || !broadcasts_to(tensor.sizes(), sizes)) {
    check.fail("argument {} has sizes {}, and must {} the first's, {}, or be listed in per_line",
               index, to_string(tensor.sizes()), argument.is_written() ? "have" : "broadcast to",
               to_string(sizes));
  }
  return broadcast_to(tensor, sizes);
}

}  // namespace

bool prepare_call(const Checks& check, const Dims& dims, std::uint32_t per_line,
                  std::span<const Argument> arguments, ArgumentList& list) {
  if (arguments.empty() || arguments.size() > most_arguments || !arguments[0].is_tensor())
    check.fail("it takes at most {} arguments, of which the first is a tensor", most_arguments);
  if (per_line >> arguments.size() != 0)
    check.fail("per_line names more arguments than the call's {}", arguments.size());
  const TensorView& first = arguments[0].tensor;
  const DimSet along = dim_set(check, dims, first.rank());
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const Argument& argument = arguments[i];
    const bool is_per_line = has(per_line, i);
    if (!argument.is_tensor() || is_absent(argument.tensor) ||
        (!is_per_line && argument.tensor.sizes() == first.sizes())) {
      list.add(argument);
      continue;
    }
    list.add(argument.role, expanded(check, i, argument, first.sizes(), along, is_per_line));
    if (first.numel() == 0 && argument.is_written() && argument.tensor.numel() > 0)
      check.fail("the lines of a tensor of sizes {} are empty, and so have no result",
                 to_string(first.sizes()));
  }
  if (first.numel() == 0) return false;
  arrange(list, along, per_line);
  return true;
}

}  // namespace tiletune::ops::lines

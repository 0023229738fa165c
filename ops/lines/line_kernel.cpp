#include "ops/argument_list.h"
#include "ops/checks.h"
#include "ops/elementwise/iteration.h"
#include "ops/lines/arrangement.h"
#include "ops/lines/plans.h"

namespace tiletune {
namespace ops::lines {
namespace {

constexpr int most_arguments = max_arguments - keyed_arguments;

std::uint32_t bits_of(const Checks& check, const std::vector<int>& per_line) {
  std::uint32_t bits = 0;
  for (const int argument : per_line) {
    if (argument < 1 || argument >= most_arguments)
      check.fail("per_line names argument {}, and must name one from 1 to {}", argument,
                 most_arguments - 1);
    bits |= 1U << argument;
  }
  return bits;
}

KernelSpec with_plans(const Checks& check, KernelSpec kernel, const LineSpec& spec) {
  if (kernel.entry.empty() || !kernel.algorithms.empty() || !kernel.space.empty() || kernel.grid ||
      kernel.macros)
    check.fail("a LineKernel needs an entry, and takes no space, rules, algorithms or macros");
  if (spec.summary_size < 1 || spec.summary_size > 16 || spec.tiles_held < 1 || spec.tiles_held > 4)
    check.fail(
        "summary_size is {} and tiles_held is {}; they must be from 1 to 16, and from 1 to 4",
        spec.summary_size, spec.tiles_held);
  for (const auto& [name, value] : spec.constants) {
    if (is_set_by_plans(name))
      check.fail("{} is a member of Config that the plans set; rename the constant", name);
  }
  kernel.algorithms = algorithms_for(kernel.entry, spec);
  // The cache does not see the rules, and these decide them.
  kernel.name = check.op();
  kernel.source += fmt::format("\n// Lines: {} {} {}", static_cast<int>(spec.work),
                               spec.summary_size, spec.tiles_held);
  for (const auto& [name, value] : spec.constants)
    kernel.source += fmt::format(" {}={}", name, value);
  return kernel;
}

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
  return tensor.as_strided(sizes, broadcast_strides(tensor, sizes));
}

/// Fills `list` with what the plans take. Returns false if there is nothing to do.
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

}  // namespace
}  // namespace ops::lines

LineKernel::LineKernel(KernelSpec kernel, const LineSpec& lines)
    : name_(kernel.name.empty() ? kernel.entry : kernel.name),
      per_line_(ops::lines::bits_of(ops::Checks(name_), lines.per_line)),
      kernel_(ops::lines::with_plans(ops::Checks(name_), std::move(kernel), lines)) {}

void LineKernel::call(Stream stream, const Dims& dims, std::span<const Argument> arguments) const {
  ops::ArgumentList list;
  if (ops::lines::prepare_call(ops::Checks(name_), dims, per_line_, arguments, list))
    kernel_.call(stream, list.all());
}

std::vector<CompiledCandidate> LineKernel::compile(std::string_view architecture, const Dims& dims,
                                                   std::span<const Argument> arguments) const {
  const ops::Checks check(name_);
  ops::ArgumentList list;
  if (!ops::lines::prepare_call(check, dims, per_line_, arguments, list))
    check.fail("an empty tensor has nothing to compile for");
  return kernel_.compile(architecture, list.all());
}

}  // namespace tiletune

#include "ops/lines/call.h"
#include "ops/lines/plans.h"

namespace tiletune {
namespace ops::lines {
namespace {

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
  kernel.algorithms = algorithms_for(kernel.entry, {spec});
  // The cache does not see the rules, and these decide them.
  kernel.name = check.op();
  kernel.source += fmt::format("\n// Lines: {} {} {}", static_cast<int>(spec.work),
                               spec.summary_size, spec.tiles_held);
  for (const auto& [name, value] : spec.constants)
    kernel.source += fmt::format(" {}={}", name, value);
  return kernel;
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

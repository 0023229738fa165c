#include "tuner/kernel/key.h"

#include <fmt/format.h>

#include <array>

#include "cache/hash.h"
#include "tuner/arguments/layout.h"

namespace tiletune::detail {
namespace {

enum class Detail : std::uint8_t { exact, size_class };

using IgnoredSizes = std::span<const std::pair<int, int>>;

/// Strides without their values: 0 and 1 stay, and the others become letters in order of size.
std::string stride_pattern(const TensorView& tensor) {
  std::vector<std::string> pattern;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    const std::int64_t stride = tensor.size(dim) == 1 ? 0 : tensor.stride(dim);
    char letter = 'a';
    for (int other = 0; other < tensor.rank(); ++other) {
      if (tensor.size(other) != 1 && tensor.stride(other) > 1 && tensor.stride(other) < stride)
        ++letter;
    }
    pattern.push_back(stride == 0 || stride == 1 ? std::to_string(stride)
                      : stride < 0               ? "-"
                                                 : std::string{letter});
  }
  return fmt::format("[{}]", fmt::join(pattern, ", "));
}

std::string describe_tensor(const Argument& argument, int index, IgnoredSizes ignored,
                            Detail detail) {
  const TensorView& tensor = argument.tensor;
  std::vector<std::string> sizes;
  bool is_exact = detail == Detail::exact;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    const bool is_ignored = std::ranges::any_of(ignored, [&](std::pair<int, int> place) {
      return place.first == index && (place.second == dim || place.second == dim - tensor.rank());
    });
    is_exact &= !is_ignored;
    const std::int64_t size = tensor.size(dim);
    sizes.push_back(is_ignored
                        ? "*"
                        : std::to_string(detail == Detail::exact ? size : next_power_of_two(size)));
  }
  std::string text = fmt::format("{}[{}]", name_of(tensor.dtype()), fmt::join(sizes, ", "));
  if (!tensor.is_contiguous()) {
    text += " strides" + (is_exact ? to_string(tensor.strides()) : stride_pattern(tensor));
  }
  if (const int alignment = Layout(argument).alignment; alignment < max_alignment) {
    text += fmt::format(" align {}", alignment);
  }
  return text;
}

std::string describe(std::span<const Argument> arguments, IgnoredSizes ignored, Detail detail) {
  static constexpr std::array roles{"in", "out", "inout", "constant"};
  std::vector<std::string> parts;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const Argument& argument = arguments[i];
    if (argument.role == Argument::Role::keyed) {
      parts.push_back(fmt::format("keyed {}", argument.value.as<std::int64_t>()));
    } else if (argument.role == Argument::Role::scalar) {
      parts.emplace_back("scalar");
    } else {
      parts.push_back(fmt::format("{} {}", roles.at(static_cast<std::size_t>(argument.role)),
                                  describe_tensor(argument, i, ignored, detail)));
      if (const int alias = first_alias(arguments, i); alias != i)
        parts.back() += fmt::format(" at #{}", alias);
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

cache::Key make_key(const Call& call, bool with_every_size) {
  const KernelSpec& spec = call.definition.spec;
  const IgnoredSizes ignored = with_every_size ? IgnoredSizes{} : spec.ignored_sizes;
  return {
      .kernel = spec.name,
      .size_class = describe(call.arguments, ignored, Detail::size_class),
      .problem = describe(call.arguments, ignored, Detail::exact),
      .version = spec.version,
      .source = cache::hash(fmt::format(
          "{} {} {} {} {} {}{}{}", call.definition.source.digest, spec.entry,
          spec.tolerance.value_or(-1), spec.tolerance_of_largest, spec.reference != nullptr,
          spec.generate_data, spec.partial_outputs ? " partial" : "",
          spec.integer_tolerance == 0 ? "" : fmt::format(" within {}", spec.integer_tolerance))),
      .options = fmt::format("{}", fmt::join(spec.options, " ")),
      .compiler = call.device.compiler().name(),
      .architecture = call.device.compiler().architecture(),
      .gpu = describe_gpu(call.device.gpu())};
}

std::string claim_for(const cache::Key& key, bool whole_class) {
  return key.kernel + key.source + key.gpu + (whole_class ? key.size_class : key.problem);
}

std::string describe_gpu(const Gpu& gpu) {
  return fmt::format("{}, {} SMs", gpu.name, gpu.sm_count);
}

std::string describe_problem(std::span<const Argument> arguments) {
  return describe(arguments, {}, Detail::exact);
}

std::string describe_difference(const cache::Key& stored, const cache::Key& wanted) {
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view what, const auto& then, const auto& now) {
    if (then != now)
      differences.push_back(fmt::format(R"x({} ("{}", now "{}"))x", what, then, now));
  };
  if (stored.source != wanted.source) differences.emplace_back("the source or a header");
  compare("the version", stored.version, wanted.version);
  compare("the options", stored.options, wanted.options);
  compare("the compiler", stored.compiler, wanted.compiler);
  compare("the architecture", stored.architecture, wanted.architecture);
  compare("the GPU", stored.gpu, wanted.gpu);
  return fmt::format("{}", fmt::join(differences, " and "));
}

}  // namespace tiletune::detail

// The family of plans that the kernels of kernel_templates/lines.cuh share.
#pragma once

#include <string_view>

#include "tiletune/kernel.h"

namespace tiletune::ops::lines {

/// What a kernel makes of a line.
enum class Work : std::uint8_t { reduce, map, scan };

struct LineKernel {
  std::string_view name;
  /// In kernel_templates/.
  std::string_view header;
  /// It takes the call's arguments, and then `partials` and `parts`.
  std::string_view entry;
  Work work;
  Config constants{};
  /// How many tensors a thread holds tiles of at once.
  int tiles_held = 1;
  /// How many numbers summarise a line.
  int summary_size = 1;
};

/// For `Arrangement::call`. It lasts for the life of the program.
const Kernel& make_kernel(const LineKernel& kernel);

}  // namespace tiletune::ops::lines

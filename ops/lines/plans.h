// The family of plans that the kernels of kernel_templates/lines.cuh share.
#pragma once

#include "tiletune/lines.h"

namespace tiletune::ops::lines {

/// What a kernel asks of `Passes` in kernel_templates/lines/passes.cuh.
struct PassSpec {
  int rounds = 0;
  /// For each element that a thread holds.
  int registers = 1;
  int summary_bytes = 4;
  /// The outputs that are sums across the lines. The kernel gets their `parts` in their places, and
  /// a second entry, named as the first with "_sums", gets the parts and the output of each.
  std::vector<int> place_sums{};
};

struct Task : LineSpec {
  std::optional<PassSpec> passes{};
};

/// For calls whose arguments `arrange` has made.
std::vector<Algorithm> algorithms_for(const std::string& entry, const Task& task);

bool is_set_by_plans(std::string_view member);

}  // namespace tiletune::ops::lines

// The family of plans that the kernels of kernel_templates/lines.cuh share.
#pragma once

#include "tiletune/lines.h"

namespace tiletune::ops::lines {

/// For calls whose arguments `arrange` has made.
std::vector<Algorithm> algorithms_for(const std::string& entry, const LineSpec& spec);

bool is_set_by_plans(std::string_view member);

}  // namespace tiletune::ops::lines

// From a tiling of lines to its launches and scratch.
#pragma once

#include "kernel_templates/lines/stage_abi.cuh"
#include "ops/lines/tiling.h"

namespace tiletune::ops::lines {

/// `parts` blocks share each line, and there is a launch for each of `stages`.
Plan make_plan(const std::string& entry, const Task& task, const Config& c, const Problem& p,
               const Tiling& tiling, std::int64_t parts,
               std::span<const tiletune::lines::Stage> stages);

}  // namespace tiletune::ops::lines

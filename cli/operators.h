// The operators that a workload can name.
#pragma once

#include <functional>
#include <span>

#include "cli/workload.h"

namespace tiletune::cli {

/// Makes the outputs and calls the operator.
using Invocation = std::function<void(std::span<const TensorView> inputs)>;

/// Throws if there is no such operator, or the case's inputs and arguments are not its.
Invocation bind_operator(const Case& workload_case);

}  // namespace tiletune::cli

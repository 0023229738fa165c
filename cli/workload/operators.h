// What a workload's case can call.
#pragma once

#include <functional>
#include <span>

#include "cli/workload/inputs.h"
#include "cli/workload/reader.h"

namespace tiletune::cli {

using Inputs = std::span<const TensorView>;

/// Makes the outputs and calls the operator. It must not outlive its case.
using Invocation = std::function<void(Inputs inputs, Memory& memory)>;

// Each throws `Misuse` if the case's fields are not those that it needs.

/// Any case.
Invocation bind_case(const Case& workload_case);

Invocation bind_elementwise(const Case& workload_case, std::string op);
Invocation bind_expression(const Case& workload_case);
Invocation bind_own_kernel(const Case& workload_case);

/// Throws `Misuse` for whatever the operator would refuse. It allocates and runs nothing.
void check_case(const Case& workload_case);

}  // namespace tiletune::cli

#pragma once

#include "ops/lines/arrangement.h"

namespace tiletune::ops::lines {

inline constexpr int most_arguments = max_arguments - keyed_arguments;

/// Checks a call as `LineKernel` takes it, and fills `list` with what the plans take. Returns false
/// if there is nothing to do.
bool prepare_call(const Checks& check, const Dims& dims, std::uint32_t per_line,
                  std::span<const Argument> arguments, ArgumentList& list);

}  // namespace tiletune::ops::lines

#pragma once

#include <string>

#include "tiletune/kernel.h"

namespace tiletune::ops::sorting {

/// Its arguments are the input, the values, the indices and whether to descend. The tensors have at
/// least two dimensions and are sorted along the last, of which the results may have fewer. The
/// values may instead be empty. It lasts for the life of the program.
const Kernel& make_kernel(const std::string& name);

}  // namespace tiletune::ops::sorting

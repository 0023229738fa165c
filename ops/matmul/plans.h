#pragma once

#include <string>

#include "tiletune/kernel.h"

namespace tiletune::ops::multiplying {

/// The kernel for a source from `generate_matmul_source`. Its arguments are the two factors, the
/// output, and the epilogue's other inputs. All the tensors have the same batch dimensions.
KernelSpec make_spec(std::string name, std::string source, bool is_tf32);

Algorithm for_few_rows();

}  // namespace tiletune::ops::multiplying

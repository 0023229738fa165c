// The operators. Each computes what its PyTorch namesake does, into an output that the caller
// gives. docs/operators.md lists the forms that each takes.
#pragma once

#include "tiletune/elementwise.h"
#include "tiletune/stream.h"
#include "tiletune/tensor.h"

namespace tiletune {

void softmax(const TensorView& input, int dim, const TensorView& output, Stream stream = {});

}  // namespace tiletune

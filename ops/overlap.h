// Whether strided tensors share memory. The answers are exact, so that x[:, ::2] may be written
// while x[:, 1::2] is read. The question is NP-hard, though, and strides contrived to make it slow
// count as overlapping.
#pragma once

#include "tiletune/tensor.h"

namespace tiletune::ops {

bool overlap(const TensorView& a, const TensorView& b);
bool overlaps_itself(const TensorView& tensor);

}  // namespace tiletune::ops

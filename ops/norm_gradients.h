// The gradients of layer_norm and rms_norm in one pass, as an expression along rows.
#pragma once

#include "tiletune/ops.h"

namespace tiletune::ops {

/// Whether a parameter needs a gradient, the rows run along memory, and a block can hold one with
/// its sums.
bool suits_one_pass(const TensorView& grad_output, const TensorView& input,
                    const NormGradients& gradients);

/// The arguments have been checked. The statistics lack the last `dims` dimensions, and rms_norm
/// has no mean.
void norm_gradients_in_one_pass(const TensorView& grad_output, const TensorView& input, int dims,
                                const OptionalTensor& weight, const OptionalTensor& mean,
                                const TensorView& rstd, const NormGradients& gradients,
                                Stream stream);

}  // namespace tiletune::ops

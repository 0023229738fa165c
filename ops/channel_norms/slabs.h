// group_norm by the kernels of kernel_templates/group_norm.cuh. Each function returns false, and
// does nothing, unless the images are channels-last and aligned, and neither tiny nor very large.
#pragma once

#include "ops/channel_norms/channels.h"

namespace tiletune::ops::channel_norms {

bool normalise_in_slabs(const TensorView& input, std::int64_t groups, const OptionalTensor& weight,
                        const OptionalTensor& bias, double eps, const TensorView& output,
                        const OptionalTensor& mean, const OptionalTensor& rstd, Stream stream);

/// It also writes the sums of `Channels::sum_gradients`.
bool find_gradients_in_slabs(const TensorView& grad_output, const TensorView& input,
                             const OptionalTensor& weight, const TensorView& mean,
                             const TensorView& rstd, const TensorView& grad_input,
                             const TensorView& stretches, const TensorView& drifts, Stream stream);

}  // namespace tiletune::ops::channel_norms

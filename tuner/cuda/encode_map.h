#pragma once

#include "kernel_templates/dot/tensor_map_abi.cuh"

namespace tiletune::detail::cuda {

EncodedMap encode_map(const MapFields& fields, int sm);

}  // namespace tiletune::detail::cuda

// Describing a tensor to the copy engine. kernel_templates/dot/tensor_map.cuh is the other half.
#pragma once

#include <span>

#include "kernel_templates/dot/tensor_map_abi.cuh"
#include "tiletune/plan.h"

namespace tiletune::detail {

bool can_map(const TensorView& tensor);

/// Returns every field of a tensor map but the address. Throws if the copy engine cannot handle the
/// tensor or the tile.
MapFields map_fields(const TensorView& tensor, const MappedTile& tile,
                     std::span<const WindowStarts> windows = {});

}  // namespace tiletune::detail

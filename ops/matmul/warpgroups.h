// The launches of Hopper's products in kernel_templates/matmul.cuh. A candidate has `rows`, `cols`,
// `depth`, `stages` and `warps`, and for 16-bit factors `cluster`.
#pragma once

#include "tiletune/kernel.h"

namespace tiletune::ops::multiplying {

/// The shared memory that a candidate's tiles of both factors take.
std::int64_t bytes_of_stages(const Config& c, std::int64_t element_bytes = 2);

/// Whether the candidate's stages fit a block's shared memory.
bool has_room_for_stages(const Config& c, const Gpu& gpu, std::int64_t element_bytes = 2);

/// For floats and doubles: the grid, the shared memory and the constants that follow from those.
Launch ring_launch(const Config& c, const Gpu& gpu, std::int64_t jobs, std::int64_t element_bytes);

/// Whether the copy engine can write this argument, which is a batch of matrices.
bool can_send(const Problem& p, int output);

/// The same for 16-bit factors, with the cluster. `jobs` counts the work of whole clusters. If it
/// `sends` and there is room, `output` becomes a tensor map.
Launch warpgroup_launch(const Config& c, const Gpu& gpu, std::int64_t jobs, bool sends,
                        Operand& output);

}  // namespace tiletune::ops::multiplying

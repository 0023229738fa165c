#include "ops/matmul/warpgroups.h"

namespace tiletune::ops::multiplying {
namespace {

constexpr std::int64_t reserved_shared_bytes = 1024;  // By the driver, in each block.
constexpr std::int64_t alignment_bytes = 1024;
constexpr std::int64_t barrier_bytes = 128;
constexpr std::int64_t outbox_tile_bytes = 16 * 64 * 2;

/// What a block has for its stages and outboxes, if `resident` blocks share an SM.
std::int64_t room_bytes(const Gpu& gpu, std::int64_t resident) {
  return (gpu.shared_bytes + reserved_shared_bytes) / resident - reserved_shared_bytes -
         alignment_bytes - barrier_bytes;
}

}  // namespace

std::int64_t bytes_of_stages(const Config& c, std::int64_t element_bytes) {
  return c["stages"] * (c["rows"] + c["cols"]) * c["depth"] * element_bytes;
}

bool has_room_for_stages(const Config& c, const Gpu& gpu, std::int64_t element_bytes) {
  return bytes_of_stages(c, element_bytes) < room_bytes(gpu, 1);
}

Launch ring_launch(const Config& c, const Gpu& gpu, std::int64_t jobs, std::int64_t element_bytes) {
  // The producer's warpgroup gives its registers to the consumers.
  return {.config = {{"block", 32 * c["warps"] + 128}, {"resident", 1}, {"cluster", 1}},
          .grid = std::min<std::int64_t>(jobs, gpu.sm_count),
          .shared_bytes = alignment_bytes + bytes_of_stages(c, element_bytes)};
}

bool can_send(const Problem& p, int output) {
  return size_of(p.dtype(output)) == 2 && p.can_map(output) && p.stride(output, -1) == 1 &&
         p.size(output, -1) % 8 == 0;
}

Launch warpgroup_launch(const Config& c, const Gpu& gpu, std::int64_t jobs, bool sends,
                        Operand& output) {
  // Of two blocks, one multiplies while the other is in its epilogue.
  const std::int64_t resident = c["warps"] == 4 && bytes_of_stages(c) < room_bytes(gpu, 2) ? 2 : 1;
  const std::int64_t spare_bytes = room_bytes(gpu, resident) - bytes_of_stages(c);
  // A thread's two 16-bit sums are too few to write directly: a warp would fill no whole sector.
  const std::int64_t buffers =
      std::clamp(spare_bytes / (c["warps"] * outbox_tile_bytes), 0L, sends ? 4L : 0L);
  if (buffers > 0) output = output.as_tensor_map(16, 64);
  const std::int64_t cluster = c["cluster"];
  return {.config = {{"block", 32 * c["warps"] + 32},
                     {"resident", resident},
                     {"cluster", cluster},
                     {"buffers", std::max(buffers, 1L)}},
          .grid = cluster * std::min(jobs, resident * std::max(gpu.sm_count / cluster, 1L)),
          .block = 32 * c["warps"] + 32,
          .cluster = cluster,
          .shared_bytes = alignment_bytes + bytes_of_stages(c) +
                          std::max(buffers * c["warps"] * outbox_tile_bytes, 16L)};
}

}  // namespace tiletune::ops::multiplying

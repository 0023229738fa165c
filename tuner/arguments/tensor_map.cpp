#include "tuner/arguments/tensor_map.h"

#include "tuner/arguments/layout.h"
#include "tuner/basics/errors.h"

namespace tiletune::detail {
namespace {

constexpr std::int64_t most_box_lines = 256;
constexpr std::int64_t map_stride_limit = std::int64_t{1} << 40;

void add_windows(MapFields& fields, const TensorView& images, const MappedTile& tile,
                 std::span<const WindowStarts> windows) {
  if (images.rank() != window_map_rank || images.stride(3) != 1 || windows.size() != 2 ||
      tile.blocks != 1)
    fail("a map of windows needs (batch, height, width, channel), both sides, and one block");
  if (Layout(images).broadcast_dims != 0) fail("a map of windows cannot repeat an expanded image");
  for (int side = 0; side < 2; ++side) {
    const auto [first, step, count] = windows[1 - side];
    const std::int64_t last = first + (count - 1) * step;
    if (count < 1 || step < 1 || step > longest_window_step ||
        std::max(std::abs(first), std::abs(last + 1 - images.size(2 - side))) >
            widest_window_margin) {
      fail("mapped windows must start at steps of 1 to {}, and within {} of an image's edges",
           longest_window_step, widest_window_margin);
    }
    fields.first[side] = static_cast<int>(first);
    fields.last[side] = static_cast<int>(last);
    fields.step[side] = static_cast<int>(step);
  }
}

}  // namespace

bool can_map(const TensorView& tensor) {
  const Layout layout(tensor);
  const int rank = tensor.rank();
  if (rank < 2 || rank > map_rank || tensor.numel() == 0 || layout.alignment < max_alignment ||
      layout.unit_dim < rank - 2 || layout.broadcast_dims >> (rank - 2) != 0)
    return false;
  for (int dim = 0; dim < rank; ++dim) {
    const std::int64_t stride = tensor.size(dim) == 1 ? 0 : tensor.stride(dim);
    if (tensor.size(dim) > max_32_bit_index || stride < 0 ||
        stride >= map_stride_limit / size_of(tensor.dtype()))
      return false;
  }
  return true;
}

MapFields map_fields(const TensorView& tensor, const MappedTile& tile,
                     std::span<const WindowStarts> windows) {
  if (!can_map(tensor)) {
    fail("a tensor of sizes {}, strides {} and alignment {} cannot have a tensor map; see can_map",
         to_string(tensor.sizes()), to_string(tensor.strides()), Layout(tensor).alignment);
  }
  const int rank = tensor.rank();
  const int element = size_of(tensor.dtype());
  const bool is_column_major = Layout(tensor).unit_dim == rank - 2;
  const std::int64_t lines = is_column_major ? tile.cols : tile.rows;
  const std::int64_t bytes = (is_column_major ? tile.rows : tile.cols) * element;
  const std::int64_t width = std::min<std::int64_t>(bytes & -bytes, widest_swizzle);
  if (tile.blocks < 1 || lines < 1 || lines % (8 * tile.blocks) != 0 ||
      lines / tile.blocks > most_box_lines || bytes < 1 || width < narrowest_swizzle) {
    fail(
        "a mapped tile has {} lines of {} bytes for {} blocks; each block needs a multiple of 8 "
        "lines up to 256, each a multiple of 32 bytes long",
        lines, bytes, tile.blocks);
  }

  MapFields fields{
      .data = nullptr,
      .sizes = {1, 1, 1, 1, 1},
      .strides = {},
      .box = {static_cast<int>(width / element), static_cast<int>(lines / tile.blocks)},
      .first = {},
      .last = {},
      .step = {}};
  for (int place = 0; place < rank; ++place) {
    const int dim = rank - 1 - (is_column_major && place < 2 ? 1 - place : place);
    if (tensor.size(dim) == 1 || tensor.stride(dim) == 0) continue;
    fields.sizes[place] = tensor.size(dim);
    fields.strides[place] = tensor.stride(dim) * element;
  }
  if (!windows.empty()) add_windows(fields, tensor, tile, windows);
  return fields;
}

}  // namespace tiletune::detail

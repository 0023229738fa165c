// The order in which blocks take the tiles of a product.
#pragma once

#include "../tile/traits.cuh"

namespace tiletune {

struct TileIndex {
  int row, col;
};

/// The `n`th of `down` x `across` tiles, going down `group` rows before it goes across. Blocks that
/// run together then cover a square and not a strip, and find more of their operands in L2.
__forceinline__ TileIndex grouped(unsigned n, unsigned down, unsigned across, unsigned group) {
  const unsigned first_row = n / across / group * group;
  const unsigned height = down - first_row < group ? down - first_row : group;
  const unsigned within = n - first_row * across;
  return {static_cast<int>(first_row + within % height), static_cast<int>(within / height)};
}

}  // namespace tiletune

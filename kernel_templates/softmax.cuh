#pragma once

#include "tile.cuh"

namespace tiletune {

/// Each block holds `rows` whole rows in registers, so a row is read once.
template <class Config>
__global__ void __launch_bounds__(Config::threads) softmax_rows(Input<2> auto x, Output<2> auto y) {
  const auto tile = Tile<Config, Config::rows, Config::cols>::at(program_id(), 0);
  const auto v = load(x, tile, -infinity);
  const auto e = fast_exp(v - max<1>(v));
  store(y, tile, e * (1 / sum<1>(e)));
}

}  // namespace tiletune

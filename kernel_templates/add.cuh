#pragma once

#include "tile.cuh"

namespace tiletune {

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    add(Input<1> auto a, Input<1> auto b, Output<1> auto sum) {
  const auto tile = Tile<Config, Config::threads * Config::vec * Config::vectors>::at(program_id());
  store(sum, tile, load(a, tile) + load(b, tile));
}

}  // namespace tiletune

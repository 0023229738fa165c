#include <tiletune/tile.cuh>
using namespace tiletune;

template <class Config>
__global__ void scale(Input<1> auto x, Output<1> auto y, float factor) {
  const auto tile = Tile<Config, Config::threads * Config::vec>::at(program_id());
  store(y, tile, load(x, tile) * factor);
}

// The rotary embedding where a pair is two neighbours, which one vector always holds together.
#pragma once

#include "tile/memory.cuh"

namespace tiletune::rotary {

/// With `is_backward`, each pair is turned by the transpose of its matrix.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    turn_neighbours(auto y, auto x, auto cos, auto sin, bool is_backward) {
  const auto tile = Tile<Config, Config::threads * Config::vec * Config::vectors>::at(program_id());
  const auto inputs = fetch(x, tile);
  const auto cosines = fetch(cos, tile);
  const auto sines = load(sin, tile);
  const auto values = inputs.values();
  const auto crossed = decltype(values * sines)::generate([&](int i, int j) {
    const auto term = values(i, j ^ 1) * (is_backward ? sines(i, j ^ 1) : sines(i, j));
    return (j % 2 == 0) == is_backward ? term : -term;
  });
  store(y, tile, values * cosines.values() + crossed);
}

}  // namespace tiletune::rotary

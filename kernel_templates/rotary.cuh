// The rotary embedding. One thread holds both members of a pair, so the output may be the input.
// With `Config::is_backward`, each pair is turned by the transpose of its matrix.
#pragma once

#include "tile/memory.cuh"

namespace tiletune::rotary {

/// Without masks, all of a thread's loads go out before any branch.
template <class Config>
__forceinline__ auto own_pairs() {
  const auto tile = Tile<Config, Config::threads * Config::vec * Config::vectors>::at(program_id());
  if constexpr (Config::unmasked) {
    return tile.unmasked();
  } else {
    return tile;
  }
}

/// A pair is two neighbours, which one vector always holds together.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    turn_neighbours(auto y, auto x, auto cos, auto sin) {
  const auto tile = own_pairs<Config>();
  const auto inputs = fetch(x, tile);
  const auto cosines = fetch(cos, tile);
  const auto sines = load(sin, tile);
  const auto values = inputs.values();
  const auto crossed = decltype(values * sines)::generate([&](int i, int j) {
    const auto term = values(i, j ^ 1) * sines(i, j ^ Config::is_backward);
    return j % 2 != Config::is_backward ? term : -term;
  });
  store(y, tile, values * cosines.values() + crossed);
}

/// A pair has a member in each half of a head. The halves are each view's first dimension, so that
/// the two share the arithmetic of their addresses. Without the second bound, ptxas holds two of
/// the loads back to save registers.
template <class Config>
__global__ void __launch_bounds__(Config::threads, 1)
    turn_halves(auto y, auto x, auto cos, auto sin) {
  const auto tile = own_pairs<Config>();
  const decltype(fetch(x[0], tile)) halves[] = {fetch(x[0], tile), fetch(x[1], tile)};
  const decltype(fetch(cos[0], tile)) cosines[] = {fetch(cos[0], tile), fetch(cos[1], tile)};
  const decltype(fetch(sin[0], tile)) sines[] = {fetch(sin[0], tile), fetch(sin[1], tile)};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto own = halves[half].values() * cosines[half].values();
    const auto term = halves[half ^ 1].values() * sines[half ^ Config::is_backward].values();
    store(y[half], tile, half != Config::is_backward ? own + term : own - term);
  }
}

}  // namespace tiletune::rotary

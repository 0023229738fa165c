// var and std, and the statistics of the norms over channels. `y` and `means` have an element for
// each line of `x`.
#pragma once

#include "lines/lines.cuh"
#include "lines/moments.cuh"
#include "lines/optional.cuh"

namespace tiletune::lines {

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    variance(auto x, auto y, auto means, Compute<ElementOf<decltype(y)>> degrees_of_freedom,
             Output<1> auto workspace) {
  using T = decltype(degrees_of_freedom);
  const auto read = [&](auto tile) {
    return moments_in_thread<Config::axis>(load<T>(x, tile), inside(x, tile));
  };
  Lines<Config>(x, workspace)
      .reduce(Moments<T, true>{}, Plus{}, read, [&](auto edge, const auto& whole) {
        const auto spread = squares_of(whole) / degrees_of_freedom;
        store(y, edge, Config::takes_root ? sqrt(spread) : spread);
        store_if_given(means, edge, means_of(whole));
      });
}

}  // namespace tiletune::lines

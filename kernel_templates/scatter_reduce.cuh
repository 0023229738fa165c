// The reductions of scatter_reduce that are not sums.
#pragma once

#include "indexing.cuh"
#include "tile/atomic_updates.cuh"

namespace tiletune::indexing {

/// `Config::combines` is 0 to replace, 1 to multiply, 2 for the maximum and 3 for the minimum.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    scatter_combine(auto index, auto src, auto origins, int64 size, int64 stride, Errors errors) {
  using T = ElementOf<decltype(origins)>;
  const auto combine = [](T a, T b) -> T {
    if constexpr (Config::combines == 1) return static_cast<T>(Wrapping<T>(a) * Wrapping<T>(b));
    return Config::combines == 2 ? Maximum{}(a, b) : Minimum{}(a, b);
  };
  const auto tile = FlatTile<Config>::at(program_id());
  const auto values = load<T>(src, tile);
  const auto places = chosen(origins, tile, load_checked(index, tile, size, errors), stride);
  if constexpr (Config::combines == 0) {
    scatter(places, values);
  } else {
    for_each_run(places, values, combine, [=](T* at, T value) {
      if (at != nullptr) detail::update_by_swapping(at, [=](T old) { return combine(old, value); });
    });
  }
}

}  // namespace tiletune::indexing

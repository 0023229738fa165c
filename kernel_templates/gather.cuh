#pragma once

#include "indexing.cuh"

namespace tiletune::indexing {

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    gather_flat(auto index, auto origins, auto output, int64 size, int64 stride, Errors errors) {
  const auto tile = FlatTile<Config>::at(program_id());
  const auto places = load_checked(index, tile, size, errors);
  store(output, tile, gather(chosen(origins, tile, places, stride)));
}

/// An expanded index chooses whole rows, which are moved in vectors.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    gather_rows(auto index, auto input, auto output, Errors errors) {
  const RowBlock<Config> block(index);
  const auto rows =
      load_checked(block.of(index), block.tile.rows(), input.size(Config::dim), errors);
  store(block.of(output), block.tile,
        load<ElementOf<decltype(input)>>(block.of(input), block.tile.with_rows(rows)));
}

}  // namespace tiletune::indexing

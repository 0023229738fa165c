// scatter_add of whole rows, turned into a gather: list the rows that go to each destination, and
// then sum each list. Lists have a fixed capacity, so nothing is sorted or scanned. Rows that come
// too late for their list are added with atomics.
#pragma once

#include "atomic.cuh"

namespace tiletune::indexing {

/// `late` gets the destination of each row that is in no list, and -1 for the others.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    list_rows(Input<1> auto index, Output<1> auto counts, Output<2> auto lists, Output<1> auto late,
              Output<2> auto spilled, Errors errors) {
  const auto tile = Tile<Config, Config::threads>::at(program_id());
  const auto destination =
      static_cast<int>(load_checked(index, tile, counts.size(0), errors)(0, 0));

  const unsigned peers = __match_any_sync(all_lanes, destination);
  const int peers_before = __popc(peers & ((1U << lane_id()) - 1));
  int first = 0;
  if (destination >= 0 && peers_before == 0) first = atomicAdd(&counts(destination), __popc(peers));
  const int place = shuffle(first, __ffs(static_cast<int>(peers)) - 1) + peers_before;

  store(late, tile, place < lists.size(1) ? -1 : destination);
  if (destination < 0) return;
  if (place < lists.size(1)) lists(destination, place) = coordinates<0, int>(tile)(0, 0);
  if (place == lists.size(1)) {
    for (int col = 0; col < spilled.size(1); ++col) spilled(destination, col) = 0;
  }
}

/// A block looks at `span` rows, and seldom finds one that is late. Without the second bound, ptxas
/// spills for the sake of an occupancy that it does not need.
template <class Config>
__global__ void __launch_bounds__(Config::threads, 1)
    spill_rows(Input<1> auto late, Input<2> auto src, Output<2> auto spilled) {
  if (max(load(late, Tile<Config, Config::span>::at(program_id()), -1)) < 0) return;

  using Rows = Tile<Config, Config::rows, Config::cols>;
  constexpr int tiles = Config::span / Config::rows;
#pragma unroll 1
  for (int n = 0; n < tiles; ++n) {
#pragma unroll 1
    for (int band = 0; band * Config::cols < src.size(1); ++band) {
      const auto tile = Rows::at(program_id() * tiles + n, band);
      const auto rows = load(late, tile.rows(), -1);
      const auto values = load(src, tile.with_rows(where(rows < 0, -1, coordinates<0, int>(tile))));
      atomic_add(spilled, tile.with_rows(rows), values);
    }
  }
}

/// Each thread holds part of one destination, and keeps four of its rows in flight.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    sum_lists(Input<1> auto counts, Input<2> auto lists, Input<2> auto src, Input<2> auto spilled,
              Input<2> auto start, Output<2> auto output) {
  using T = Total<decltype(src)>;
  const auto tile = Tile<Config, Config::rows, Config::cols>::at(program_id(), program_id(1));
  const auto row = [=](int number) { return tile.with_rows(full(tile.rows(), number)); };
  const int destination = coordinates<0, int>(tile)(0, 0);
  const int count = load(counts, tile.rows())(0, 0);

  auto total = starting_values<Config>(start, tile);
  for (int first = 0; first < count && first < lists.size(1); first += 4) {
    const auto members = Vector<int, 4>::load<16>(&lists(destination, first));
    const auto member = [&](int k) { return fetch(src, row(first + k < count ? members[k] : -1)); };
    const decltype(member(0)) fetched[] = {member(0), member(1), member(2), member(3)};
#pragma unroll
    for (const auto& one : fetched) total += one.template values<T>();
  }
  if (count > lists.size(1)) total += load(spilled, tile);
  store(output, tile, total);
}

}  // namespace tiletune::indexing

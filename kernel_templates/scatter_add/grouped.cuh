// scatter_add of whole rows, turned into a gather: list the rows that go to each destination, and
// then sum each list. Lists have a fixed capacity, so nothing is sorted or scanned. Rows that come
// too late for their list go on one more list, and are added with atomics.
#pragma once

#include "atomic.cuh"

namespace tiletune::indexing {

/// Gives each of the `peers`, which are lanes of this warp, the next place in a list.
__forceinline__ int append_together(unsigned peers, int* length) {
  const int peers_before = __popc(peers & ((1U << lane_id()) - 1));
  const int first = length != nullptr && peers_before == 0 ? atomicAdd(length, __popc(peers)) : 0;
  return shuffle(first, __ffs(static_cast<int>(peers)) - 1) + peers_before;
}

/// `counts` has the length of each list, and then that of `late`. `lists` has the first four places
/// of every list, then the next four, and so on. L2 must fetch a sector to write a part of it, and
/// this way the places in use fill fewer sectors.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    list_rows(Input<1> auto index, Output<1> auto counts, Output<3> auto lists, Output<1> auto late,
              Output<2> auto spilled, Errors errors) {
  const auto tile = Tile<Config, Config::threads>::at(program_id());
  const int row = coordinates<0, int>(tile)(0, 0);
  const auto destination = static_cast<int>(load_checked(index, tile, lists.size(1), errors)(0, 0));
  const int place = append_together(__match_any_sync(all_lanes, destination),
                                    destination >= 0 ? &counts(destination) : nullptr);

  const auto capacity = lists.size(0) * 4;
  const bool is_late = destination >= 0 && place >= capacity;
  if (destination >= 0 && !is_late) lists(place / 4, destination, place % 4) = row;
  const unsigned late_lanes = __ballot_sync(all_lanes, is_late);
  if (late_lanes == 0) return;
  const int late_place = append_together(late_lanes, is_late ? &counts(lists.size(1)) : nullptr);
  if (!is_late) return;
  late(late_place) = row;
  if (place == capacity) {
    for (int col = 0; col < spilled.size(1); ++col) spilled(destination, col) = 0;
  }
}

/// `fetch_rows(tile, numbers)` fetches the tile's columns of those rows, and zeros for -1.
template <class Config, class Totals>
__forceinline__ void add_late_rows(const auto& index, const auto& counts, const auto& late,
                                   const Totals& spilled, auto fetch_rows) {
  const int count = counts(spilled.size(0));
#pragma unroll 1
  for (int n = program_id(); n * Config::rows < count; n += program_count()) {
    const auto tile = Tile<Config, Config::rows, Config::cols>::at(n, program_id(1));
    const auto rows =
        map([&](int place) { return place < count ? late(place) : -1; }, coordinates<0, int>(tile));
    const auto values = fetch_rows(tile, rows);
    const auto destinations =
        map([&](int row) { return row < 0 ? -1 : static_cast<int>(index(row)); }, rows);
    atomic_add(spilled, tile.with_rows(destinations), values.template values<ElementOf<Totals>>());
  }
}

/// Each thread holds part of one destination, and keeps four of its rows in flight.
template <class Config, class Totals>
__forceinline__ void add_listed_rows(const auto& counts, const auto& lists, const Totals& spilled,
                                     const auto& start, const auto& output, auto fetch_rows) {
  const auto tile = Tile<Config, Config::rows, Config::cols>::at(program_id(), program_id(1));
  const int destination = coordinates<0, int>(tile)(0, 0);
  const int count = destination < lists.size(1) ? counts(destination) : 0;
  const auto capacity = lists.size(0) * 4;

  auto total = starting_values<Config>(start, tile);
  for (int first = 0; first < count && first < capacity; first += 4) {
    const auto members = Vector<int, 4>::load<16>(&lists(first / 4, destination, 0));
    const auto member = [&](int k) {
      return fetch_rows(tile, full(tile.rows(), first + k < count ? members[k] : -1));
    };
    const decltype(member(0)) fetched[] = {member(0), member(1), member(2), member(3)};
#pragma unroll
    for (const auto& one : fetched) total += one.template values<ElementOf<Totals>>();
  }
  if (count > capacity) total += load(spilled, tile);
  store(output, tile, total);
}

/// A missing row is -0, since adding +0 would change the sign of a sum that is -0.
__forceinline__ auto rows_of(const auto& src) {
  return [&](auto tile, const auto& numbers) { return fetch(src, tile.with_rows(numbers), -0.0f); };
}

/// Without the second bound, ptxas spills for the sake of an occupancy that it does not need.
template <class Config>
__global__ void __launch_bounds__(Config::threads, 1)
    spill_rows(Input<1> auto index, Input<1> auto counts, Input<1> auto late,
               Output<2> auto spilled, Input<2> auto src) {
  add_late_rows<Config>(index, counts, late, spilled, rows_of(src));
}

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    sum_lists(Input<1> auto counts, Input<3> auto lists, Input<2> auto spilled, Input<2> auto start,
              Output<2> auto output, Input<2> auto src) {
  add_listed_rows<Config>(counts, lists, spilled, start, output, rows_of(src));
}

}  // namespace tiletune::indexing

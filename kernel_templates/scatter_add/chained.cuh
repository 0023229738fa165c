// scatter_add of whole rows, turned into a gather along linked lists. Linking costs one atomic for
// each row and writes in order, where grouped.cuh also writes each row's number to a random place.
// A chain is walked one link at a time, so those that prove too long are added with atomics
// instead.
//
// Rows are numbered from 1, and 0 ends a chain. `is_long` has a flag for each destination, and then
// one for all of them, so that the last two kernels usually have nothing to read.
#pragma once

#include "grouped.cuh"

namespace tiletune::indexing {

/// The lanes of a warp that have one destination link their rows among themselves first.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    link_rows(Input<1> auto index, Output<1> auto heads, Output<1> auto links, Errors errors) {
  const auto tile = Tile<Config, Config::threads>::at(program_id());
  const int row = coordinates<0, int>(tile)(0, 0);
  const auto destination = static_cast<int>(load_checked(index, tile, heads.size(0), errors)(0, 0));
  const unsigned peers = __match_any_sync(all_lanes, destination);
  if (destination < 0) return;
  const auto first_row_among = [&](unsigned lanes) {
    return row - lane_id() + __ffs(static_cast<int>(lanes));
  };
  const unsigned later = peers & ~1U << lane_id();
  links(row) =
      later != 0 ? first_row_among(later) : atomicExch(&heads(destination), first_row_among(peers));
}

/// Each thread holds part of one destination, and keeps four of its rows in flight.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    sum_chains(Input<1> auto heads, Input<1> auto links, Input<2> auto src, Input<2> auto start,
               Output<2> auto output, Output<1> auto is_long, Output<2> auto spilled, int longest) {
  const auto tile = Tile<Config, Config::rows, Config::cols>::at(program_id(), program_id(1));
  const int destination = coordinates<0, int>(tile)(0, 0);
  int next = destination < heads.size(0) ? heads(destination) : 0;
  const auto follow = [&] {
    const int row = next - 1;
    if (row >= 0) next = links(row);
    return rows_of(src)(tile, full(tile.rows(), row));
  };

  auto total = starting_values<Config>(start, tile);
  for (int count = 0; next != 0 && count < longest; count += 4) {
    const decltype(follow()) fetched[] = {follow(), follow(), follow(), follow()};
#pragma unroll
    for (const auto& one : fetched) total += one.template values<Total<decltype(output)>>();
  }
  if (next == 0) return store(output, tile, total);
  is_long(destination) = is_long(heads.size(0)) = 1;
  store(spilled, tile, starting_values<Config>(start, tile));
}

/// Calls `visit(tile)` for this block's share of `rows`, if any chain was too long.
template <class Config>
__forceinline__ void visit_if_any(const auto& is_long, int rows, auto visit) {
  if (is_long(is_long.size(0) - 1) == 0) return;
#pragma unroll 1
  for (int n = program_id(); n * Config::rows < rows; n += program_count())
    visit(Tile<Config, Config::rows, Config::cols>::at(n, program_id(1)));
}

/// Without the second bound, ptxas spills for the sake of an occupancy that it does not need.
template <class Config>
__global__ void __launch_bounds__(Config::threads, 1)
    add_long_chains(Input<1> auto is_long, Output<2> auto spilled, Input<1> auto index,
                    Input<2> auto src) {
  visit_if_any<Config>(is_long, index.size(0), [&](auto tile) {
    const auto destinations =
        map([&](int64 one) { return one >= 0 && is_long(one) != 0 ? static_cast<int>(one) : -1; },
            load_checked(index, tile.rows(), spilled.size(0), Errors{}));
    const auto rows = where(destinations < 0, -1, coordinates<0, int>(tile));
    atomic_add(spilled, tile.with_rows(destinations),
               load<ElementOf<decltype(spilled)>>(src, tile.with_rows(rows)));
  });
}

template <class Config>
__global__ void __launch_bounds__(Config::threads, 1)
    store_long_chains(Input<1> auto is_long, Input<2> auto spilled, Output<2> auto output) {
  visit_if_any<Config>(is_long, output.size(0), [&](auto tile) {
    const auto chosen =
        tile.with_rows(where(load(is_long, tile.rows()) != 0, coordinates<0, int>(tile), -1));
    store(output, chosen, load(spilled, chosen));
  });
}

}  // namespace tiletune::indexing

// scatter_add with atomics, into global or shared memory.
#pragma once

#include "../indexing.cuh"

namespace tiletune::indexing {

/// What a view's elements are summed as.
template <class V>
using Total = Conditional<(sizeof(ElementOf<V>) >= 4), ElementOf<V>,
                          Conditional<is_float<ElementOf<V>>, float, int>>;

/// What the output holds before anything is added.
template <class Config, class V>
__forceinline__ auto starting_values(const V& start, auto tile) {
  if constexpr (Config::from_zero) {
    return full(tile, Total<V>{});
  } else {
    return load<Total<V>>(start, tile);
  }
}

/// Fills the totals before the atomics, and rounds them into the output afterwards.
template <class Config>
__global__ void __launch_bounds__(Config::threads) convert_all(auto from, auto to) {
  const auto tile = FlatTile<Config>::at(program_id());
  store(to, tile, starting_values<Config>(from, tile));
}

/// The same for only the elements that the index chooses, where those are few.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    convert_chosen(auto index, auto from, auto to, int64 size, int64 from_stride, int64 to_stride) {
  const auto tile = FlatTile<Config>::at(program_id());
  const auto places = load_checked(index, tile, size, Errors{});
  scatter(chosen(to, tile, places, to_stride),
          cast<Total<decltype(to)>>(gather(chosen(from, tile, places, from_stride))));
}

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    scatter_flat(auto index, auto src, auto origins, int64 size, int64 stride, Errors errors) {
  const auto tile = FlatTile<Config>::at(program_id());
  const auto values = fetch(src, tile);
  const auto places = load_checked(index, tile, size, errors);
  atomic_add<Config::merge_runs != 0>(chosen(origins, tile, places, stride), values.values());
}

/// An expanded index chooses whole rows, which are added in vectors.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    scatter_rows(auto index, auto src, auto totals, Errors errors) {
  const RowBlock<Config> block(index);
  const auto values = fetch(block.of(src), block.tile);
  const auto rows =
      load_checked(block.of(index), block.tile.rows(), totals.size(Config::dim), errors);
  atomic_add(block.of(totals), block.tile.with_rows(rows), values.values());
}

/// A block keeps the totals of one batch in shared memory, in `copies` copies so that its lanes
/// seldom meet. If it has the batch to itself it writes the output; if blocks split the batch, each
/// adds its totals to the global ones.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    scatter_shared(auto indices, auto sources, auto starts, auto outputs, Errors errors) {
  using T = Total<decltype(sources)>;
  using Part = FlatTile<Config>;
  constexpr int copies = Config::copies;
  const auto batch = [](const auto& view) {
    return view.template slice<Config::dim>(program_id());
  };
  using Batch = decltype(batch(indices));
  const Batch index = batch(indices);
  const auto output = batch(outputs);
  const int slots = static_cast<int>(output.numel());

  T* const totals = dynamic_shared<T>();
#pragma unroll 4
  for (int k = thread_id(); k < slots * copies; k += Config::threads) totals[k] = -T{};
  __syncthreads();

  for (int64 n = program_id(1); n * Part::Spread::cols < index.numel(); n += program_count(1)) {
    const auto tile = Part::at(n);
    const auto values = fetch(batch(sources), tile);
    const auto slot_of = [&](int64 place, typename Batch::Index position) {
      if constexpr (Batch::rank == 2)
        place = place * index.size(1) + (position - index.quotient(position, 1) * index.size(1));
      return static_cast<int>(place);
    };
    const auto places = load_checked(index, tile, output.size(0), errors);
    for_each_run(map(slot_of, places, coordinates<0>(tile)), values.template values<T>(), Plus{},
                 [=](int slot, T total) {
                   if (slot >= 0)
                     atomic_add_shared(totals + slot * copies + lane_id() % copies, total);
                 });
  }
  __syncthreads();

  const auto total_of = [=](int slot) {
    T total = -T{};
#pragma unroll 4
    for (int k = 0; k < copies && slot < slots; ++k)
      total += totals[slot * copies + (k + lane_id()) % copies];  // Each lane in its own bank.
    return total;
  };
#pragma unroll 1
  for (int n = 0; n * Part::Spread::cols < slots; ++n) {
    const auto tile = Part::at(n);
    const auto sums = map(total_of, coordinates<0, int>(tile));
    if constexpr (Config::is_split) {
      atomic_add<false>(addresses(output, tile), sums);
    } else {
      store(output, tile, starting_values<Config>(batch(starts), tile) + sums);
    }
  }
}

}  // namespace tiletune::indexing

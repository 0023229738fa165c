// Loading shared tiles some steps before they are used. Every thread of the block takes part.
#pragma once

#include "../tile/block.cuh"
#include "../tile/vector.cuh"
#include "ampere.cuh"
#include "shared_tile.cuh"

namespace tiletune {

/// Starts to fill `tile` from the matrix `view`, with zeros outside it. The place must be a
/// multiple of the tile's own extents. Call it in a `pipeline`, which waits for it.
template <int Threads, class S, Input<2> V>
__forceinline__ void copy_async(S& tile, const V& view, int64 first_row, int64 first_col) {
  using T = typename S::Element;
  using Index = typename V::Index;
  static_assert(is_same<T, ElementOf<V>>, "a copy cannot convert");
  constexpr int along = S::is_column_major ? 0 : 1;
  constexpr int bytes = V::is_unit(along) ? larger(V::Layout::alignment, sizeof(T)) : sizeof(T);
  constexpr int vec = bytes / sizeof(T);
  constexpr unsigned across = S::length / vec;
  constexpr unsigned vectors = S::lines * across;
  constexpr int rounds = ceil_div(vectors, Threads);

  const auto copy = [&](int round, bool may_be_cut) {
    const unsigned n = threadIdx.x % Threads + round * Threads;
    if (vectors % Threads != 0 && n >= vectors) return;
    const auto line = static_cast<int>(n / across);
    const auto position = static_cast<int>(n % across * vec);
    const Index row = static_cast<Index>(first_row) + (along == 0 ? position : line);
    const Index col = static_cast<Index>(first_col) + (along == 0 ? line : position);
    const bool is_inside = (row < view.size(0)) & (col < view.size(1));
    const Index left = view.size(along) - (along == 0 ? row : col);
    const int valid = !is_inside ? 0 : !may_be_cut || left >= vec ? vec : static_cast<int>(left);
    const T* const from = is_inside ? &view(row, col) : view.data;
    T* const to = tile.at(line, position);

    if constexpr (hardware::is_ampere && bytes >= 4) {
      if (!may_be_cut || valid == vec) return hardware::start_copy<bytes>(to, from, is_inside);
    } else if (valid == vec) {
      return Vector<T, vec>::template load<bytes>(from).template store<bytes>(to);
    }
#pragma unroll 1
    for (int k = 0; k < vec; ++k) to[k] = k < valid ? from[k] : T{};
  };

  // A copy of part of a vector counts as a read of all of it, which may be past the tensor's end.
  constexpr bool is_whole = vec == 1 || (along == 1 && V::Layout::multiple % vec == 0);
  const Index end = static_cast<Index>(along == 0 ? first_row : first_col) + S::length;
  if (!is_whole && view.size(along) % vec != 0 && end > view.size(along)) {
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) copy(round, true);
  } else {
#pragma unroll(bytes == 16 ? rounds : 2)
    for (int round = 0; round < rounds; ++round) copy(round, false);
  }
}

/// For each step, calls `fill(stage, step)`, and `use(stage)` once that stage's copies have landed.
/// The launch needs `Stages * sizeof(Stage)` of shared memory.
template <class Stage, int Stages>
__forceinline__ void pipeline(int steps, auto fill, auto use) {
  static_assert(Stages >= 2, "a pipeline fills one stage while it uses another");
  hardware::require_shared(Stages * sizeof(Stage));
  Stage* const stages = dynamic_shared<Stage>();
#pragma unroll 1
  for (int step = 0; step < Stages - 1; ++step) {
    if (step < steps) fill(stages[step], step);
    hardware::commit_copies();
  }
#pragma unroll 1
  for (int step = 0, used = Stages - 1; step < steps; ++step) {
    hardware::wait_for_copies<Stages - 2>();
    __syncthreads();  // This step's copies have all landed, and nobody reads the last step's.
    if (step + Stages - 1 < steps) fill(stages[used], step + Stages - 1);
    hardware::commit_copies();
    used = used == Stages - 1 ? 0 : used + 1;
    use(static_cast<const Stage&>(stages[used]));
  }
  __syncthreads();
}

}  // namespace tiletune

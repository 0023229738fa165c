// Filling and reading tiles in shared memory. Every thread of the block takes part.
#pragma once

#include "../tile/arithmetic.cuh"
#include "../tile/vector.cuh"
#include "factors.cuh"
#include "hopper.cuh"
#include "shared_tile.cuh"

namespace tiletune {

namespace detail {

/// Shows every thread what the block has written to shared memory, and perhaps the warpgroups too.
template <bool ToWarpgroups = true>
__forceinline__ void publish() {
  if constexpr (hardware::has_warpgroups && ToWarpgroups) hardware::fence_for_engine();
  __syncthreads();
}

}  // namespace detail

/// Starts to fill `tile` from the matrix `view`, with zeros outside it. The place must not
/// be negative, and along the view's unit stride must be a multiple of 16 bytes. Call it in a
/// `pipeline`, which waits for it.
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

/// The same outside a pipeline. The tile is ready when it returns.
template <int Threads, InSharedMemory S, Input<2> V>
__forceinline__ void copy(S& tile, const V& view, int64 first_row, int64 first_col) {
  __syncthreads();  // What it held may still be read.
  copy_async<Threads>(tile, view, first_row, first_col);
  hardware::commit_copies();
  hardware::wait_for_copies<0>();
  detail::publish();
}

/// Writes this thread's part of a fragment of the same extents, converted to the element type. It
/// has no barrier, before or after.
template <InSharedMemory S, class Value, class Spread>
__forceinline__ void store_own_part(S& tile, const Fragment<Value, Spread, both_axes>& values) {
  static_assert(S::rows == Spread::rows && S::cols == Spread::cols,
                "a fragment is stored to a shared tile of its own rows and columns");
  using T = typename S::Element;
  constexpr int vec = S::is_column_major ? 1 : smaller(Spread::vec, 16 / sizeof(T));
#pragma unroll
  for (int n = 0; n < Spread::rows_per_thread * Spread::cols_per_thread; n += vec) {
    const int i = n / Spread::cols_per_thread;
    const int j = n % Spread::cols_per_thread;
    if (!Spread::has_row(i) || !Spread::has_col(j)) continue;
    const T* to = &tile(Spread::row(i), Spread::col(j));
    if constexpr (requires {
                    requires Spread::warps_across == 1 && Spread::rows_per_thread == 2;
                  }) {
      to = detail::Factor<S, true>{tile}.at({Spread::row(0), Spread::col(0)},
                                            {Spread::row_step(i), Spread::col_step(j)});
    }
    Vector<T, vec>::generate([&](int k) {
      return values(i, j + k);
    }).template store<vec * sizeof(T)>(const_cast<T*>(to));
  }
}

/// The same by every thread. The tile is ready when it returns.
template <InSharedMemory S, class Value, class Spread>
__forceinline__ void store(S& tile, const Fragment<Value, Spread, both_axes>& values) {
  __syncthreads();  // What it held may still be read.
  store_own_part(tile, values);
  detail::publish();
}

/// Reads all of it, as a fragment of a tile of the same extents, wherever that tile lies.
template <class To = void, InSharedMemory S, class R>
__forceinline__ auto load(const S& from, R /*tile*/) {
  using Spread = typename R::Spread;
  static_assert(S::rows == Spread::rows && S::cols == Spread::cols && R::axes == both_axes,
                "a shared tile is loaded with a tile of its own rows and columns");
  using T = Conditional<is_same<To, void>, Compute<typename S::Element>, To>;
  return Fragment<T, Spread, both_axes>::generate([&](int i, int j) {
    return Spread::has_row(i) && Spread::has_col(j)
               ? static_cast<T>(from(Spread::row(i), Spread::col(j)))
               : T{};
  });
}

/// Reads an array in shared memory that has a value for each column of `tile`, and is aligned to 16
/// bytes.
template <class T, int Cols, class R>
  requires(Cols == R::Spread::cols)
__forceinline__ auto load_columns(const T (&values)[Cols], R /*tile*/) {
  using Spread = typename R::Spread;
  Fragment<T, Spread, col_axis> own{};
#pragma unroll
  for (int j = 0; j < own.size; j += Spread::vec) {
    if (!Spread::has_col(j)) continue;
    const auto some = Vector<T, Spread::vec>::template load<16>(values + Spread::col(j));
#pragma unroll
    for (int k = 0; k < Spread::vec; ++k) own.values[j + k] = some[k];
  }
  return own;
}

}  // namespace tiletune

// A tile that is dealt to threads as the tensor cores deal their sums.
#pragma once

#include "../tile/tile.cuh"

namespace tiletune {

/// `Across` warps lie side by side, each with adjacent columns, and take 16 rows in turn with the
/// warps below them. Of every 8 x 8 square, a lane holds two neighbours in a row.
template <int Threads, int Rows, int Cols, int Across>
struct DotSpread {
  static constexpr int threads = Threads;
  static constexpr int rank = 2;
  static constexpr int rows = Rows;
  static constexpr int cols = Cols;
  static constexpr int vec = 2;
  static constexpr int warps_across = Across;
  static constexpr int warps_down = Threads / warp_size / Across;
  static_assert(warps_down * Across * warp_size == Threads && Rows % (16 * warps_down) == 0 &&
                    Cols % (16 * Across) == 0,
                "each warp's part of a dot tile must be whole squares of 16 x 16");

  static constexpr int rows_per_thread = Rows / warps_down / 8;
  static constexpr int cols_per_thread = Cols / Across / 4;

  /// Where this warp's part starts.
  __forceinline__ static int warp_row() {
    return static_cast<int>(threadIdx.x / warp_size / Across % warps_down) * 16;
  }
  __forceinline__ static int warp_col() {
    return static_cast<int>(threadIdx.x / warp_size % Across) * (Cols / Across);
  }

  /// How far a thread's element (i, j) is from its first.
  static constexpr int row_step(int i) { return i / 2 * warps_down * 16 + i % 2 * 8; }
  static constexpr int col_step(int j) { return j / 2 * 8 + j % 2; }

  __forceinline__ static int row(int i) { return warp_row() + lane_id() / 4 + row_step(i); }
  __forceinline__ static int col(int j) { return warp_col() + lane_id() % 4 * 2 + col_step(j); }

  static constexpr bool has_row(int) { return true; }
  static constexpr bool has_col(int) { return true; }
};

namespace detail {

/// The squarest part for a warp, which reads the least shared memory for its sums.
constexpr int warps_across(int warps, int rows, int cols) {
  int across = 1;
  while (across < warps && cols / across > rows * across / warps) across *= 2;
  return across;
}

}  // namespace detail

/// The tile of the sums of `dot`, over `Config::threads` threads. Loads, stores and elementwise
/// operations take it as they take any other.
template <class Config, int Rows, int Cols>
using DotTile = Region<DotSpread<Config::threads, Rows, Cols,
                                 detail::warps_across(Config::threads / warp_size, Rows, Cols)>,
                       both_axes>;

/// The same for `dot_async`. Each warpgroup of 128 threads has 64 whole rows at a time.
template <class Config, int Rows, int Cols>
using WarpgroupTile = Region<DotSpread<Config::threads, Rows, Cols, 1>, both_axes>;

}  // namespace tiletune

// Tiles: which part of a tensor a block works on, and which elements each thread holds.
#pragma once

#include "block.cuh"
#include "numbers.cuh"

namespace tiletune {

namespace detail {

/// Names one way to deal a tile's rows, or its columns, to threads.
template <int... Numbers>
struct Dealing;

}  // namespace detail

/// How a Rows x Cols tile is dealt to a block. The threads form a `down` x `across` grid that is
/// repeated until it covers the tile, and each holds `vec` adjacent columns at a time.
template <int Threads, int Vec, int Rank, int Rows, int Cols, int Across = 0, bool Stacked = false>
struct Spread {
  static_assert(Threads >= warp_size && Threads == next_power_of_two(Threads),
                "a tile needs 'threads' to be a power of two, 32 or more");
  static_assert(Vec == next_power_of_two(Vec), "a tile needs 'vec' to be a power of two");

  static constexpr int threads = Threads;
  static constexpr int rank = Rank;
  static constexpr int rows = Rows;
  static constexpr int cols = Cols;
  static constexpr int wanted_vec = Vec;
  static constexpr int vec = smaller(Vec, Cols & -Cols);

  // At least a warp lies along a row, so that its accesses coalesce. Beyond that, a row gets as
  // few threads as possible, so that reducing it crosses few warps.
  static constexpr int across = Across != 0
                                    ? Across
                                    : smaller(next_power_of_two(Cols / vec),
                                              larger(Threads / next_power_of_two(Rows), warp_size));
  static constexpr int down = Threads / across;
  static_assert(across == next_power_of_two(across) && down > 0,
                "'across' must be a power of two, at most 'threads'");
  static_assert(!Stacked || Rows % down == 0,
                "stacked rows must be the same number for each thread");

  static constexpr int rows_per_thread = ceil_div(Rows, down);
  static constexpr int cols_per_thread = ceil_div(Cols / vec, across) * vec;

  static constexpr bool is_stacked = Stacked;

  using RowDealing = detail::Dealing<Rank, Rows, across, down, Stacked>;
  using ColDealing = detail::Dealing<Cols, across, vec>;
  /// The same rows in the same threads, with another number of columns.
  template <int NewCols, int NewVec = Vec>
  using Resized = Spread<Threads, NewVec, Rank, Rows, NewCols, across, Stacked>;
  /// A thread that has a column also has the one this far to its right.
  static constexpr int period = vec * across;

  /// This thread's place in the grid of threads.
  __forceinline__ static int thread_row() {
    return down == 1 ? 0 : static_cast<int>(threadIdx.x / across);
  }
  __forceinline__ static int thread_col() { return static_cast<int>(threadIdx.x % across); }

  /// Where in the tile this thread's element (i, j) lies.
  __forceinline__ static int row(int i) {
    return Stacked ? thread_row() * rows_per_thread + i : thread_row() + i * down;
  }
  __forceinline__ static int col(int j) {
    return (thread_col() + j / vec * across) * vec + j % vec;
  }

  /// False where the grid of threads overhangs the tile.
  __forceinline__ static bool has_row(int i) { return (i + 1) * down <= Rows || row(i) < Rows; }
  __forceinline__ static bool has_col(int j) {
    return (j / vec + 1) * across * vec <= Cols || col(j) < Cols;
  }
};

/// The axes along which something varies. Along the others it is broadcast.
/// With an enum, each `&` would search the operators of fragments, and slow compiling.
using Axes = int;
inline constexpr Axes no_axes = 0, row_axis = 1, col_axis = 2, both_axes = 3;

/// The axis that a number names: a 1-D tile is a single row.
template <class Spread, int Axis>
  requires(Axis >= 0 && Axis < Spread::rank)
inline constexpr Axes axis_of = Axis == Spread::rank - 1 ? col_axis : row_axis;

namespace detail {

/// Whether two spreads give each thread the same coordinates along the `Varying` axes.
template <class A, class B, int Varying>
concept agree =
    is_same<A, B> ||
    (((Varying & row_axis) == 0 || is_same<typename A::RowDealing, typename B::RowDealing>) &&
     ((Varying & col_axis) == 0 || is_same<typename A::ColDealing, typename B::ColDealing>));

/// Many threads hold each value of a row or a column that is broadcast. This is true in one of
/// them.
template <class Spread, int Varying>
__forceinline__ bool holds_first_copy() {
  return ((Varying & col_axis) != 0 || Spread::col(0) == 0) &&
         ((Varying & row_axis) != 0 || Spread::row(0) == 0);
}

}  // namespace detail

/// This thread's share of a tile of values, in registers.
template <class T, class SpreadType, int Varying>
struct Fragment {
  using Element = T;
  using Spread = SpreadType;
  static constexpr int axes = Varying;
  static constexpr int rows = (axes & row_axis) != 0 ? Spread::rows_per_thread : 1;
  static constexpr int cols = (axes & col_axis) != 0 ? Spread::cols_per_thread : 1;
  static constexpr int size = rows * cols;

  T values[size];

  __forceinline__ T& operator()(int i, int j) { return values[i % rows * cols + j % cols]; }
  __forceinline__ const T& operator()(int i, int j) const {
    return values[i % rows * cols + j % cols];
  }

  /// The fragment whose element (i, j) is `element(i, j)`.
  template <class Function>
  __forceinline__ static Fragment generate(Function element) {
    Fragment result;
#pragma unroll
    for (int k = 0; k < size; ++k) result.values[k] = element(k / cols, k % cols);
    return result;
  }

  /// Lets the row sums of one tile be assigned to those of another that has the same rows.
  template <class Other>
    requires detail::agree<Other, Spread, Varying>
  __forceinline__ operator Fragment<T, Other, Varying>() const {
    return bit_cast<Fragment<T, Other, Varying>>(*this);
  }
};

enum class Placement {
  on_grid,   ///< At a multiple of its own width, and perhaps overhanging a view.
  inside,    ///< The same, and wholly inside every view that it is used with.
  shifted,   ///< Moved back by less than a vector, perhaps to a negative column.
  anywhere,  ///< At any row and column, however far outside a view.
};

/// A tile whose rows are chosen one by one.
template <class R, class Rows>
struct ChosenRows : R {
  Rows chosen_rows;
};

/// A tile that sees a view of any rank as a matrix.
template <class R, int RowDims>
struct Folded : R {
  static constexpr int row_dims = RowDims;
};

/// A tile whose rows are each moved back by some columns, as `rows_aligned_to` makes it.
template <class R>
struct AlignedRows : R {
  static constexpr bool is_shifted = true;
  Fragment<int, typename R::Spread, row_axis> shifts;

  void cols() const = delete;
  void unmasked() const = delete;
};

/// A rectangle of coordinates, or one of its edges.
template <class SpreadType, int Varying, Placement Where = Placement::on_grid>
struct Region {
  using Spread = SpreadType;
  static constexpr int axes = Varying;
  static constexpr bool is_inside = Where == Placement::inside;
  static constexpr bool is_anywhere = Where == Placement::anywhere;
  static constexpr bool is_shifted = Where == Placement::shifted || is_anywhere;
  /// Of a tile that is derived from this one, and so may overhang other views.
  static constexpr Placement derived = is_shifted ? Where : Placement::on_grid;

  int64 first_row;
  int64 first_col;

  /// The tile at these coordinates, counted in tiles.
  __forceinline__ static Region at(int64 index)
    requires(Spread::rank == 1)
  {
    return {0, index * Spread::cols};
  }
  __forceinline__ static Region at(int64 row_index, int64 col_index)
    requires(Spread::rank == 2)
  {
    return {row_index * Spread::rows, col_index * Spread::cols};
  }

  /// The tile whose first element is at these coordinates, which may be negative.
  __forceinline__ static Region<Spread, axes, Placement::anywhere> from(int64 position)
    requires(Spread::rank == 1)
  {
    return {0, position};
  }
  __forceinline__ static Region<Spread, axes, Placement::anywhere> from(int64 row, int64 col)
    requires(Spread::rank == 2)
  {
    return {row, col};
  }

  /// The tile from any row that is not negative, at a column that is counted in tiles. Its loads
  /// and stores stay as wide as those of `at`.
  __forceinline__ static Region from_row(int64 row, int64 col_index)
    requires(Spread::rank == 2)
  {
    return {row, col_index * Spread::cols};
  }

  /// A promise that the tile overhangs no view, which spares its loads and stores their masks.
  __forceinline__ Region<Spread, axes, Placement::inside> unmasked() const {
    static_assert(!is_anywhere, "a tile that 'from' placed is always masked");
    return {first_row, first_col};
  }

  /// The same columns of other rows: `chosen` has a row's number for each of the tile's. A negative
  /// one is outside every view.
  template <class T>
  __forceinline__ auto with_rows(const Fragment<T, Spread, row_axis>& chosen) const {
    return ChosenRows<Region, Fragment<T, Spread, row_axis>>{*this, chosen};
  }

  /// For views of any rank: rows count through the first `RowDims` dimensions in row-major order,
  /// and columns through the others.
  template <int RowDims>
  __forceinline__ auto folded() const {
    return Folded<Region, RowDims>{*this};
  }

  /// The tile's rows or columns alone, to address a tensor with one element for each.
  __forceinline__ Region<Spread, row_axis, derived> rows() const { return {first_row, 0}; }
  __forceinline__ Region<Spread, col_axis, derived> cols() const { return {0, first_col}; }
};

namespace detail {

template <class Config>
constexpr int vec_of() {
  if constexpr (requires { Config::vec; }) {
    return Config::vec;
  } else {
    return 1;
  }
}

template <class Config, int... Extents>
struct TileOf;
template <class Config, int Size>
struct TileOf<Config, Size> {
  using Type = Region<Spread<Config::threads, vec_of<Config>(), 1, 1, Size>, col_axis>;
};
template <class Config, int Rows, int Cols>
struct TileOf<Config, Rows, Cols> {
  using Type = Region<Spread<Config::threads, vec_of<Config>(), 2, Rows, Cols>, both_axes>;
};

}  // namespace detail

/// A 1-D or 2-D tile over `Config::threads` threads, in vectors of `Config::vec` elements.
template <class Config, int... Extents>
using Tile = typename detail::TileOf<Config, Extents...>::Type;

/// A 2-D tile with `Across` threads side by side. If `Stacked`, each thread's rows are adjacent,
/// which makes a scan down the columns cheaper.
template <class Config, int Rows, int Cols, int Across, bool Stacked = false>
using DealtTile =
    Region<Spread<Config::threads, detail::vec_of<Config>(), 2, Rows, Cols, Across, Stacked>,
           both_axes>;

/// The tile with the same rows, and the `index`th `Cols` columns. Whatever has one value for each
/// row broadcasts over both.
template <int Cols, class Spread, Placement Where>
__forceinline__ auto same_rows(Region<Spread, both_axes, Where> tile, int64 index) {
  return Region<typename Spread::template Resized<Cols>, both_axes, tile.derived>{tile.first_row,
                                                                                  index * Cols};
}

template <class R>
struct TileInBatch {
  int matrix;
  R tile;
};

/// This block's, in a 1-D grid with a block for each tile `R` of each matrix of a view.
template <class R, class V>
__forceinline__ TileInBatch<R> own_tile(const V& view) {
  const auto across = static_cast<unsigned>(ceil_div(view.size(V::rank - 1), R::Spread::cols));
  const auto down = static_cast<unsigned>(ceil_div(view.size(V::rank - 2), R::Spread::rows));
  const unsigned row = blockIdx.x / across;
  const unsigned matrix = V::rank == 2 ? 0 : row / down;
  return {static_cast<int>(matrix), R::at(row - matrix * down, blockIdx.x % across)};
}

/// `value` at every position of a tile.
template <class Spread, int Varying, Placement Where, class T>
__forceinline__ auto full(Region<Spread, Varying, Where>, T value) {
  return Fragment<T, Spread, Varying>::generate([=](int, int) { return value; });
}

/// Each position's coordinate in the tensor along `Axis`.
template <int Axis, class T = int64, class Spread, int Varying, Placement Where>
__forceinline__ auto coordinates(Region<Spread, Varying, Where> tile) {
  constexpr Axes axis = axis_of<Spread, Axis>;
  return Fragment<T, Spread, axis>::generate([=](int i, int j) {
    return static_cast<T>(axis == row_axis ? tile.first_row + Spread::row(i)
                                           : tile.first_col + Spread::col(j));
  });
}

template <int Axis, class T = int64, class R>
  requires(Axis == 1)
__forceinline__ auto coordinates(AlignedRows<R> tile) {
  return Fragment<T, typename R::Spread, both_axes>::generate([=](int i, int j) {
    return static_cast<T>(tile.first_col + R::Spread::col(j) - tile.shifts(i, 0));
  });
}

}  // namespace tiletune

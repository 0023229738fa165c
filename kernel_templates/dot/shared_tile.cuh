// A matrix in shared memory, laid out as the tensor cores and the copy engine both want it.
#pragma once

#include "../tile/block.cuh"
#include "../tile/view.cuh"
#include "ampere.cuh"
#include "tensor_map_abi.cuh"

namespace tiletune {

/// Its lines, which are rows unless it is `ColumnMajor`, are cut into panels 32, 64 or 128 bytes
/// wide. The 16-byte chunks of a line are shuffled by the line's number, so that reading eight
/// lines at one position uses every bank once.
template <class T, int Rows, int Cols, bool ColumnMajor = false>
struct SharedTile {
  using Element = T;
  static constexpr int rows = Rows;
  static constexpr int cols = Cols;
  static constexpr bool is_column_major = ColumnMajor;

  static constexpr int lines = ColumnMajor ? Cols : Rows;
  static constexpr int length = ColumnMajor ? Rows : Cols;
  static constexpr int panel_bytes = smaller((length & -length) * sizeof(T), widest_swizzle);
  static constexpr int panel_length = panel_bytes / sizeof(T);
  static constexpr int panels = length / panel_length;
  static_assert(lines % 8 == 0 && panel_bytes >= narrowest_swizzle,
                "a shared tile has a multiple of 8 lines, each a multiple of 32 bytes long");

  alignas(16) T elements[Rows * Cols];

  /// In elements.
  __forceinline__ static constexpr unsigned offset(unsigned line, unsigned position) {
    const unsigned shuffle = line % 8 * panel_bytes / 8 & (panel_bytes - 16);
    return (position / panel_length * lines + line) * panel_length +
           (position % panel_length ^ shuffle / static_cast<unsigned>(sizeof(T)));
  }

  __forceinline__ T* at(int line, int position) { return elements + offset(line, position); }
  __forceinline__ const T* at(int line, int position) const {
    return elements + offset(line, position);
  }

  __forceinline__ T& operator()(int row, int col) {
    return *(ColumnMajor ? at(col, row) : at(row, col));
  }
  __forceinline__ const T& operator()(int row, int col) const {
    return *(ColumnMajor ? at(col, row) : at(row, col));
  }
};

/// For part of a view's last two dimensions. Its memory runs the way that the view's does.
template <class V, int Rows, int Cols>
using SharedTileFor = SharedTile<ElementOf<V>, Rows, Cols, V::is_unit(V::rank - 2)>;

/// A shared tile that Hopper's warpgroups can multiply, since its swizzle starts where the
/// hardware's does. Keep it in a `pipeline` or in `aligned_shared` memory, and write it only with
/// `copy`, `copy_async` and `store`.
template <class T, int Rows, int Cols, bool ColumnMajor = false>
struct alignas(8 * SharedTile<T, Rows, Cols, ColumnMajor>::panel_bytes) FactorTile
    : SharedTile<T, Rows, Cols, ColumnMajor> {};

template <class V, int Rows, int Cols>
using FactorTileFor = FactorTile<ElementOf<V>, Rows, Cols, V::is_unit(V::rank - 2)>;

template <class S>
concept InSharedMemory = requires { S::panel_bytes; };

/// Whether `T` is or holds a `FactorTile`.
template <class T>
inline constexpr bool has_factor_tile = alignof(T) >= 8 * narrowest_swizzle;

/// The same memory with its rows as columns. Nothing is moved.
template <class T, int Rows, int Cols, bool ColumnMajor>
__forceinline__ const auto& transpose(const SharedTile<T, Rows, Cols, ColumnMajor>& tile) {
  return reinterpret_cast<const SharedTile<T, Cols, Rows, !ColumnMajor>&>(tile);
}

template <class T, int Rows, int Cols, bool ColumnMajor>
__forceinline__ const auto& transpose(const FactorTile<T, Rows, Cols, ColumnMajor>& tile) {
  return reinterpret_cast<const FactorTile<T, Cols, Rows, !ColumnMajor>&>(tile);
}

/// The `index`th 128 bytes of each row, as a tile. Nothing is moved.
template <class T, int Rows, int Cols>
  requires(Cols * sizeof(T) % widest_swizzle == 0)
__forceinline__ const auto& panel_of(const FactorTile<T, Rows, Cols>& tile, int index) {
  return reinterpret_cast<const FactorTile<T, Rows, widest_swizzle / sizeof(T)>*>(&tile)[index];
}

/// The copy engine and the tensor cores swizzle by address, so their tiles start at multiples of
/// this.
inline constexpr int swizzle_alignment = 8 * widest_swizzle;

/// The launch's `shared_bytes`, which must have `swizzle_alignment` to spare.
template <class T>
__forceinline__ T& aligned_shared() {
  hardware::require_shared(sizeof(T) + swizzle_alignment);
  char* const start = dynamic_shared<char>();
  return *reinterpret_cast<T*>(start + -hardware::shared_address(start) % swizzle_alignment);
}

}  // namespace tiletune

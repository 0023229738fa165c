#pragma once

#include "../tile/gather.cuh"
#include "stage_abi.cuh"

namespace tiletune::lines {

/// Marks a tile of tensors whose dimensions the host has reordered. `Multiple` divides their last
/// size.
template <class R, int Multiple>
struct Reordered : R {
  static constexpr int multiple = Multiple;
  static constexpr bool is_reordered = true;
};

/// Says which lines this block works on, which tiles along them, and where their summaries go.
template <class Config>
class BlockTiles {
  using Masked =
      DealtTile<Config, Config::rows, Config::cols, Config::across, Config::stacked != 0>;
  using Plain = Conditional<Config::unmasked != 0, decltype(Masked{}.unmasked()), Masked>;
  using Spread = typename Plain::Spread;
  using Matrix = Reordered<Folded<Plain, Config::row_dims>, Config::last_multiple>;
  using Part = Conditional<Config::shifted != 0, AlignedRows<Matrix>, Matrix>;

 public:
  static constexpr int axis = Config::axis;

  /// `workspace` carries the summaries of a line's parts between blocks.
  __forceinline__ BlockTiles(const auto& x, const auto& workspace)
      : length_(axis == 1 ? x.template numel<Config::row_dims>()
                          : x.template numel<0, Config::row_dims>()),
        padded_count_(static_cast<int>(
            ceil_div(x.template numel<Config::row_dims>(), Config::padding) * Config::padding)),
        parts_(Config::stage == together
                   ? Config::blocks
                   : static_cast<unsigned>(workspace.size(0)) / size_of_a_part),
        partials_(workspace.data) {
    const unsigned sharers = Config::stage == finishing ? 1 : parts_;
    const unsigned job = Config::stage == trailing ? choose_role() : blockIdx.x;
    group_ = static_cast<int>(job / sharers);
    part_ = static_cast<int>(job % sharers);

    start_ = start_of(x, group_);
    if constexpr (Config::stage == together && Config::ahead > 0) {
      if (const unsigned later = blockIdx.x + Config::ahead; later < gridDim.x)
        prefetch(x, moved(start_of(x, later / sharers), later % sharers));
    }

    const int tiles =
        static_cast<int>(ceil_div(length_ + (Config::shifted ? Spread::vec - 1 : 0), extent));
    const int each = Config::held          ? 1 + Config::parked
                     : Config::interleaved ? 1
                                           : ceil_div(tiles, parts_);
    first_ = part_ * each;
    end_ = Config::held          ? first_ + each
           : Config::interleaved ? tiles
                                 : smaller(first_ + each, tiles);
  }

  __forceinline__ int64 length() const { return length_; }

  /// Addresses a tensor with one element for each line.
  __forceinline__ auto edge() const {
    if constexpr (axis == 1) {
      return start_.rows();
    } else {
      return start_.cols();
    }
  }

  __forceinline__ static bool starts_lines(const Part& tile) { return position(tile) == 0; }

  /// For each line, its element of `view` at the place that `places` has for it, or `fill` if there
  /// is no such place.
  template <class V, class Fill = int>
  __forceinline__ auto pick(const V& view, const auto& places, Fill fill = 0) const {
    constexpr int row_dims = Config::row_dims;
    const int64 count =
        axis == 1 ? view.template numel<0, row_dims>() : view.template numel<row_dims>();
    const auto address = [&](int64 line, int64 place) {
      if (line >= count || place < 0 || place >= length_) return decltype(view.data){};
      using Index = typename V::Index;
      return view.data +
             view.template offset_of<0, row_dims>(static_cast<Index>(axis == 1 ? line : place)) +
             view.template offset_of<row_dims, V::rank>(
                 static_cast<Index>(axis == 1 ? place : line));
    };
    return cast<Compute<ElementOf<V>>>(
        gather(map(address, coordinates<1 - axis>(edge()), places), fill));
  }

  /// How many of each line's elements lie in a tile.
  __forceinline__ auto count(const Part& tile) const {
    const auto inside = [&](int shift) {
      const int64 start = position(tile) - shift;
      const int64 room = length_ - start;
      return room <= 0 ? 0
                       : static_cast<int>(room < extent ? room : extent) - (start < 0 ? shift : 0);
    };
    if constexpr (Config::shifted) {
      return map(inside, tile.shifts);
    } else {
      return inside(0);
    }
  }

 protected:
  // A tile's size along its lines, and the number of those.
  static constexpr int extent = axis == 1 ? Config::cols : Config::rows;
  static constexpr int width = axis == 1 ? Config::rows : Config::cols;
  static constexpr int threads_along = axis == 1 ? Spread::across : Spread::down;

  __forceinline__ Part tile(int n) const { return moved(start_, n); }

  __forceinline__ static int place_along() {
    return axis == 1 ? Spread::thread_col() : Spread::thread_row();
  }

  /// Where the summaries of one part of this block's lines are kept.
  template <class T>
  __forceinline__ auto slots(int part) const {
    // A part's columns are all adjacent, so that `finishing` can share them out anew.
    const int place =
        axis == 1 ? (group_ * parts_ + part) * width : part * padded_count_ + group_ * width;
    T* const first_slot = static_cast<T*>(partials_) + place;
    return first_slot + coordinates<1 - axis, int>(Plain::at(0, 0));
  }

  int64 length_;
  int padded_count_;  // An int is enough, since lines are split only when they are few.
  int parts_;
  void* partials_;
  int group_;
  int part_;
  // This block has the tiles from `first_` up to `end_` along its lines. If the parts are
  // `interleaved` they take turns instead, so that the whole GPU sweeps through memory once.
  int first_;
  int end_;
  Part start_;
  bool leads_ = false;  // In the stage `trailing`, whether this block summarises or writes.

 private:
  /// In the stage `trailing`, each part has a leading block, which summarises it, and a trailing
  /// one, which writes it. This sets `leads_`, and returns the part's number among those of all
  /// lines. The leading blocks start ahead by a whole line and `Config::ahead` parts, and then the
  /// two kinds alternate. The GPU starts blocks in order, so none waits for one that cannot start.
  __forceinline__ unsigned choose_role() {
    const unsigned jobs = gridDim.x / 2;
    const unsigned start = smaller(static_cast<unsigned>(parts_ + Config::ahead), jobs);
    const unsigned turn = blockIdx.x - start;
    leads_ = blockIdx.x < start;
    if (leads_) return blockIdx.x;
    if (turn >= 2 * (jobs - start)) return blockIdx.x - jobs;
    leads_ = turn % 2 == 1;
    return turn / 2 + (leads_ ? start : 0);
  }

  /// The first tile of a group of lines.
  __forceinline__ static Part start_of(const auto& x, int64 group) {
    const Matrix start{axis == 1 ? Plain::at(group, 0) : Plain::at(0, group)};
    if constexpr (Config::shifted) {
      return rows_aligned_to(x, start);
    } else {
      return start;
    }
  }
  __forceinline__ static Part moved(Part start, int64 tiles) {
    (axis == 1 ? start.first_col : start.first_row) = tiles * extent;
    return start;
  }

  __forceinline__ static int64 position(const Part& tile) {
    return axis == 1 ? tile.first_col : tile.first_row;
  }
};

}  // namespace tiletune::lines

// Which tiles of the scores a mask hides or changes, and a walk through those that it does not
// hide.
#pragma once

#include "../tile/gather.cuh"
#include "../tile/memory.cuh"

namespace tiletune::attention {

// A tile's cover is a byte of these bits.
inline constexpr unsigned keeps_some = 1;
inline constexpr unsigned changes_some = 2;

/// Finds the cover of each `Config::rows` x `Config::cols` tile of a mask.
template <class Config, class Mask>
__global__ void __launch_bounds__(Config::threads) survey(Mask mask, auto covers) {
  using Whole = Tile<Config, Config::rows, Config::cols>;
  const auto [matrix, whole] = own_tile<Whole>(mask);
  const auto view = mask.matrix(matrix);
  const auto cover_of = [&](auto tile) {
    bool keeps = false;
    bool changes = false;
    const auto look = [&](auto value, bool is_inside) {
      if constexpr (is_same<decltype(value), bool>) {
        keeps |= is_inside && value, changes |= is_inside && !value;
      } else {
        keeps |= is_inside && value != -infinity, changes |= is_inside && value != 0;
      }
    };
    for_each(look, load(view, tile), inside(view, tile));
    return (__syncthreads_or(keeps) ? keeps_some : 0) |
           (__syncthreads_or(changes) ? changes_some : 0);
  };
  // The first rows settle most tiles that must be read again, so the mask is read about once in
  // all.
  unsigned cover = cover_of(Tile<Config, 8, Config::cols>{whole.first_row, whole.first_col});
  if (cover != (keeps_some | changes_some) && view.size(0) > 8) cover = cover_of(whole);
  if (thread_id() == 0)
    covers.matrix(matrix)(whole.first_row / Config::rows, whole.first_col / Config::cols) = cover;
}

struct Step {
  int tile;
  /// Whether the mask changes any of its scores.
  bool is_masked;
};

/// The tiles from `first` up to `end` of one row of tiles, less those that `covers` says are
/// hidden. If that leaves none, it is the tile `idle` alone: ptxas would serialise the products of
/// a loop that might not run. Whole warps must use it.
template <class Config>
class Walk {
 public:
  __forceinline__ Walk(const unsigned char* covers, int stride, int first, int end, int idle)
      : covers_(covers), stride_(stride), next_(first), end_(end) {
    if constexpr (Config::has_covers) {
#pragma unroll 1
      for (int tile = first; tile < end; tile += warp_size)
        steps_ += __popc(having(keeps_some, own_cover(tile)));
      if (steps_ == 0) steps_ = kept_ = changed_ = 1, next_ = idle + warp_size;
    } else {
      steps_ = larger(end - first, 1);
    }
  }

  __forceinline__ int steps() const { return steps_; }

  __forceinline__ Step next() {
    if constexpr (Config::has_covers) {
      for (; kept_ == 0; next_ += warp_size) {
        const unsigned cover = own_cover(next_);
        kept_ = having(keeps_some, cover), changed_ = having(changes_some, cover);
      }
      const int lane = __ffs(static_cast<int>(kept_)) - 1;
      kept_ &= kept_ - 1;
      return {next_ - warp_size + lane, (changed_ >> lane & 1) != 0};
    } else {
      return {next_++, Config::has_mask};
    }
  }

 private:
  /// Each lane looks at one of 32 tiles.
  __forceinline__ unsigned own_cover(int first) const {
    return first + lane_id() < end_ ? covers_[(first + lane_id()) * stride_] : 0;
  }
  __forceinline__ static unsigned having(unsigned bit, unsigned cover) {
    return __ballot_sync(all_lanes, (cover & bit) != 0);
  }

  const unsigned char* covers_;
  int stride_;
  int next_;
  int end_;
  int steps_ = 0;
  unsigned kept_ = 0;
  unsigned changed_ = 0;
};

}  // namespace tiletune::attention

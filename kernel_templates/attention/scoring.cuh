// What both passes of attention do to the products of queries and keys.
//
// A block owns `Config::rows` queries, and walks through the keys `Config::cols` at a time. With
// `Config::by_keys` it owns keys and walks through the queries. The mask then comes transposed,
// unless it is the same for every query.
#pragma once

#include "../dot/dot.cuh"
#include "../dot/tensor_map.cuh"
#include "../dot/wide_access.cuh"
#include "../tile/functions.cuh"
#include "cover.cuh"
#include "dropout.cuh"

namespace tiletune::attention {

template <class V>
using RealFor = Compute<ElementOf<V>>;

template <class Real>
inline constexpr Real log2_e = 1.4426950408889634;

template <class Values>
__forceinline__ auto power_of_two(const Values& values) {
  if constexpr (is_same<typename Values::Element, double>) {
    return exp2(values);
  } else {
    return fast_exp2(values);
  }
}

/// How many queries, keys or values a matrix has.
template <class V>
__forceinline__ int length_of(const V& x) {
  return static_cast<int>(x.size(V::rank - 2));
}

/// How many heads of `many` share each head of `few`.
template <class Many, class Few>
__forceinline__ int group_of(const Many& many, const Few& few) {
  return static_cast<unsigned>(many.size(Many::rank - 3)) /
         static_cast<unsigned>(few.size(Few::rank - 3));
}

/// A row of bools for the columns of a tile, on its way from memory. A lane reads one of every 32,
/// and the warp votes them into bits, which takes a quarter of the loads and the registers.
template <class Spread>
class FetchedBits {
 public:
  FetchedBits() = default;
  __forceinline__ FetchedBits(const auto& row, int first) {
    // A vote then has a byte for each of the four lanes of a row, with that lane's eight columns.
    first += Spread::col_step(lane_id() % 8) + lane_id() / 8 * 2;
#pragma unroll
    for (int n = 0; n < words; ++n) {
      const int col = first + n * warp_size;
      bytes_[n] = col < row.size(0) ? reinterpret_cast<const unsigned char&>(row(col)) : 0;
    }
  }

  __forceinline__ auto values() const {
    unsigned bits[words];
#pragma unroll
    for (int n = 0; n < words; ++n)
      bits[n] = __ballot_sync(all_lanes, bytes_[n] != 0) >> lane_id() % 4 * 8;
    // Each stays in its place in the word. Making it a bool would cost two more instructions.
    return Fragment<unsigned, Spread, col_axis>::generate(
        [&](int, int j) { return bits[j / 8] & 1U << j % 8; });
  }

 private:
  static constexpr int words = ceil_div(Spread::cols, warp_size);

  unsigned bytes_[words];
};

template <class Config, class Real, class Mask, class Covers>
class Scoring {
 public:
  /// A tile of the scores.
  using Part = WarpgroupTile<Config, Config::rows, Config::cols>;
  using Scores = Fragment<Real, typename Part::Spread, both_axes>;

  __forceinline__ Scoring(const auto& q, const auto& k, const Mask& mask, const Covers& covers,
                          Real factor, double dropout_chance, RandomNumbers random)
      : queries(length_of(q)),
        keys(length_of(k)),
        scale(factor),
        dropout(dropout_chance, random, queries, keys),
        mask_(mask),
        covers_(covers) {}

  /// What turns a score that `adjust` has left into an exponent of e. Unless a bias is added or
  /// the last bits matter, scaling waits until then, where it costs nothing.
  __forceinline__ Real unit() const { return Config::scales_first ? 1 : scale; }

  /// The tiles that matter to the `tile`th of the rows, among those from `first` up to `end`.
  __forceinline__ Walk<Config> walk(int matrix, int tile, int first = 0,
                                    int end = highest<int>()) const {
    const int tiles = ceil_div(Config::by_keys ? queries : keys, Config::cols);
    end = smaller(end, tiles);
    if constexpr (Config::is_causal && Config::by_keys) {
      first = smaller(tile * Config::rows / Config::cols, end - 1);
    } else if constexpr (Config::is_causal) {
      end = smaller(end, ceil_div(smaller((tile + 1) * Config::rows, queries), Config::cols));
    }
    // Past the keys nothing is read, but the queries' statistics end with their last tile.
    const int idle = Config::by_keys ? first : tiles;
    if constexpr (Config::has_covers) {
      return {&covers_.matrix(matrix)(tile, 0), static_cast<int>(covers_.stride(-1)), first, end,
              idle};
    } else {
      return {nullptr, 0, first, end, idle};
    }
  }

  /// Starts to read the mask, so that it arrives while the product runs.
  __forceinline__ auto fetch_mask(int matrix, Part part, bool is_masked) const {
    if constexpr (Config::has_mask) {
      decltype(fetch_part(matrix, part)) pending;
      if (is_masked) pending = fetch_part(matrix, part);
      return pending;
    } else {
      return nullptr;
    }
  }

  /// Applies the mask, and hides the keys that a query must not see, or that do not exist.
  __forceinline__ void adjust(Scores& scores, Part part, bool is_masked,
                              [[maybe_unused]] const auto& pending_mask) const {
    if constexpr (Config::scales_first) scores *= scale;
    if constexpr (Config::has_mask && is_same<ElementOf<Mask>, bool>) {
      if (is_masked) scores = where(pending_mask.values(), scores, hidden);
    } else if constexpr (Config::has_mask) {
      if (is_masked) scores += pending_mask.template values<Real>();
    }

    const int row = static_cast<int>(part.first_row);
    const int col = static_cast<int>(part.first_col);
    const auto rows = coordinates<0, int>(part);
    if constexpr (Config::by_keys) {
      if (row + Config::rows > keys || (Config::is_causal && row + Config::rows - 1 > col)) {
        const auto starts = where(rows < keys, rows * int{Config::is_causal}, highest<int>());
        scores = from_column(part, starts, scores, hidden);
      }
    } else if constexpr (Config::is_causal) {
      if (col + Config::cols > smaller(row + 1, keys))
        scores = before_column(part, minimum(rows + 1, keys), scores, hidden);
    } else {
      if (col + Config::cols > keys) hide_past_the_end(scores, part);
    }
  }

  const int queries;
  const int keys;
  const Real scale;
  const Dropout<Config, Real> dropout;

 private:
  static constexpr Real hidden = -infinity;

  /// A tile is often just wide enough, and then only its last 16 columns need the comparisons.
  __forceinline__ void hide_past_the_end(Scores& scores, Part part) const {
    const auto hide_from = [&](int first) {
      const Scores all = before_column(part, keys, scores, hidden);
      scores =
          Scores::generate([&](int i, int j) { return j < first / 4 ? scores(i, j) : all(i, j); });
    };
    part.first_col + Config::cols - 16 <= keys ? hide_from(Config::cols - 16) : hide_from(0);
  }

  __forceinline__ auto fetch_part(int matrix, Part part) const {
    if constexpr (Config::mask_is_per_key && Config::by_keys) {
      return fetch(mask_.matrix(matrix)[0], part.rows());
    } else if constexpr (Config::mask_is_per_key && is_same<ElementOf<Mask>, bool>) {
      return FetchedBits<typename Part::Spread>(mask_.matrix(matrix)[0], part.first_col);
    } else if constexpr (Config::mask_is_per_key) {
      return fetch(mask_.matrix(matrix)[0], part.cols());
    } else {
      return fetch(mask_.matrix(matrix), part);
    }
  }

  const Mask& mask_;
  const Covers& covers_;
};

/// A seed in device memory lets each replay of a CUDA graph drop other weights.
template <class Seed>
__forceinline__ RandomNumbers random_numbers(const Seed& device_seed, int64 seed, int64 offset) {
  if constexpr (is_same<ElementOf<Seed>, int64>) seed ^= *device_seed.data;
  return RandomNumbers(seed, offset);
}

}  // namespace tiletune::attention

// Which of attention's weights are dropped.
#pragma once

#include "../tile/random.cuh"

namespace tiletune::attention {

/// A weight has 16 random bits, so one draw serves eight. In each square of 16 queries and 16 keys,
/// those are the eight that the tensor cores give to one thread. The bits still depend on the
/// weight's position alone, since every plan's tiles are made of such squares.
template <class Config, class Real>
class Dropout {
 public:
  __forceinline__ Dropout(double chance, RandomNumbers random, int queries, int keys)
      : random_(random),
        down_(ceil_div(queries, 16)),
        across_(ceil_div(keys, 16)),
        threshold_(static_cast<unsigned>(rint(chance * 65536))),
        gain_(static_cast<Real>(chance < 1 ? 1 / (1 - chance) : 0)) {}

  /// What the weights that stay are to be multiplied by.
  __forceinline__ Real gain() const { return Config::has_dropout ? gain_ : 1; }

  /// Replaces each weight that is dropped with `dropped(weight)`.
  template <class Part, class Weights>
  __forceinline__ void apply(int matrix, Part part, Weights& weights, auto dropped) const {
    if constexpr (Config::has_dropout) {
      using Spread = typename Part::Spread;
#pragma unroll
      for (int n = 0; n < Weights::size / 8; ++n) {
        const int i = n / (Weights::cols / 4) * 2;
        const int j = n % (Weights::cols / 4) * 4;
        const int64 row = (part.first_row + Spread::row(i)) / 16;
        const int64 col = (part.first_col + Spread::col_step(j)) / 16;
        for_each_in_square(matrix, row, col, [&](int own_i, int own_j, unsigned bits) {
          Real& weight = weights(i + own_i, j + own_j);
          weight = bits < threshold_ ? dropped(weight) : weight;
        });
      }
    }
  }

 private:
  /// Calls `visit(i, j, bits)` for this thread's weights in one square of a tile.
  __forceinline__ void for_each_in_square(int matrix, int64 row, int64 col, auto visit) const {
    const int64 square = (int64{matrix} * down_ + (Config::by_keys ? col : row)) * across_ +
                         (Config::by_keys ? row : col);
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      // With keys for rows, a thread's weights are halves of two other threads' draws.
      const int lane = Config::by_keys ? lane_id() % 4 * 8 + k * 4 + lane_id() / 8 : lane_id();
      const int half = Config::by_keys ? lane_id() / 4 % 2 : k;
      const auto drawn = random_.draw(square * warp_size + lane);
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const int i = Config::by_keys ? word % 2 : word / 2;
        const int pair = Config::by_keys ? word / 2 : word % 2;
        visit(i, 2 * pair + k, drawn[word] >> 16 * half & 0xffff);
      }
    }
  }

  RandomNumbers random_;
  int down_;
  int across_;
  unsigned threshold_;
  Real gain_;
};

}  // namespace tiletune::attention

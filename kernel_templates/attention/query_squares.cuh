// The queries' gradient, as the blocks that own keys add it up.
//
// It is summed in float, in squares of 64 x 64. Memory holds a square in the order of a warpgroup's
// registers, so that each atomic addition of a warp covers 512 adjacent bytes.
#pragma once

#include "../dot/dot.cuh"
#include "../dot/roles.cuh"
#include "../dot/wide_access.cuh"

namespace tiletune::attention {

struct OneWarpgroup {
  static constexpr int threads = 128;
};
using Square = ProductTile<OneWarpgroup, 64, 64>;
using SquareSums = Fragment<float, Square::Spread, both_axes>;

/// Where this thread's `n`th four sums of a square lie. `sums` has the sizes (matrices, squares
/// down, squares across, 4096).
__forceinline__ auto* quad_of(const Input<4> auto& sums, int matrix, int down, int across, int n) {
  return &sums(matrix, down, across, warp_id() % 4 * 1024 + lane_id() * 4) + n * 4 * warp_size;
}

/// The `k`th of those, in the order in which the tensor cores fill their registers.
__forceinline__ float& in_quad(SquareSums& square, int n, int k) {
  return square(k / 2, 2 * n + k % 2);
}

/// Each step of a block's two warpgroups gives two squares, side by side or one below the other.
/// The threads add them to memory themselves, or with `Config::by_engine` have the copy engine do
/// it.
template <class Config, class T, bool IsFused>
class QuerySquares {
  static constexpr int across = Config::head / 64;
  static_assert(Config::threads == 256 && Config::cols / 64 * across == 2);

 public:
  struct Memory {
    /// A warpgroup may write the next step's slopes while the other still reads these.
    FactorTile<T, Config::rows, Config::cols> slopes[2];
    float outgoing[Config::threads / warp_size][Config::by_engine ? 1024 : 4];
  };

  /// Every thread of the block makes one.
  __forceinline__ explicit QuerySquares(Memory& memory) : memory_(memory) {}

  /// `go_on()` starts the keys' product, which runs during the additions.
  __forceinline__ void add(const auto& sums, int matrix, int tile, const auto& slopes,
                           const auto& keys, auto go_on) {
    auto& shared_slopes = memory_.slopes[barrier_.parity()];
    store_own_part(shared_slopes, slopes);
    barrier_.arrive();
    barrier_.wait();
    const int down = group_ / across;
    SquareSums square;
    assign_dot_async(transpose(panel_of(shared_slopes, down)), panel_of(keys, group_ % across),
                     square);
    go_on();
    finish();
    wait_for_dots<1>(square);
    send(square, quad_of(sums, matrix, tile * (2 / across) + down, group_ % across, 0));
  }

  /// Waits until the engine has read this warp's last square.
  __forceinline__ void finish() const {
    if constexpr (Config::by_engine) {
      if (lane_id() == 0) hardware::wait_for_box_stores<0>();
      __syncwarp();
    }
  }

 private:
  __forceinline__ void send(SquareSums& square, float* first_quad) {
    float* const outgoing = memory_.outgoing[warp_id()];
#pragma unroll
    for (int n = 0; n < square.size / 4; ++n) {
      const auto quad = Vector<float, 4>::generate([&](int k) { return in_quad(square, n, k); });
      if constexpr (Config::by_engine) {
        quad.template store<16>(outgoing + (n * warp_size + lane_id()) * 4);
      } else {
        hardware::add_four_to_global(first_quad + n * warp_size * 4, quad.parts);
      }
    }
    if constexpr (Config::by_engine) {
      hardware::fence_for_engine();
      __syncwarp();
      if (lane_id() == 0) {
        hardware::start_run_add(first_quad, outgoing, sizeof(memory_.outgoing[0]));
        hardware::commit_box_stores();
      }
    }
  }

  Memory& memory_;
  ConsumerBarrier<Config::threads> barrier_;
  unsigned group_ = uniform_warp_id() / 4;
};

template <class Config, class T>
class QuerySquares<Config, T, false> {
 public:
  using Memory = char;

  __forceinline__ explicit QuerySquares(Memory&) {}
  __forceinline__ void add(const auto&, int, int, const auto&, const auto&, auto go_on) { go_on(); }
  __forceinline__ void finish() const {}
};

/// Scales and rounds the sums. A block takes a square.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    finish_squares(Input<4> auto sums, auto grad_query, float scale) {
  const auto [matrix, tile] = own_tile<Square>(grad_query);
  SquareSums square;
#pragma unroll
  for (int n = 0; n < square.size / 4; ++n) {
    const auto quad = Vector<float, 4>::load<16>(
        quad_of(sums, matrix, tile.first_row / 64, tile.first_col / 64, n));
#pragma unroll
    for (int k = 0; k < 4; ++k) in_quad(square, n, k) = quad[k];
  }
  store(grad_query.matrix(matrix), tile, square * scale);
}

}  // namespace tiletune::attention

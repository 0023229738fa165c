// Depthwise convolution through shared memory, for channels-last tensors and no dilation. With a
// large filter a thread's patch fills its registers, and too few warps remain to hide the latency
// of global loads. Here a block copies what all its patches need, with zeros for the padding, and
// the threads then read at constant offsets with no masks.
#pragma once

#include "../dot/pipeline.cuh"
#include "depthwise.cuh"

namespace tiletune::convolving {

/// A block's patches lie `Config::across` side by side, and `Config::lanes` threads share the
/// channels of each.
template <class Config>
struct PatchBlock {
  static constexpr int channels = Config::lanes * Config::channels;
  static constexpr int down = Config::threads / Config::lanes / Config::across;
  static constexpr int rows = down * Config::patch_rows;
  static constexpr int cols = Config::across * Config::patch_cols;

  /// The `n`th of `blocks`, which counts them as (batch, down, across), for one group of channels.
  __forceinline__ PatchBlock(const auto& blocks, int n, int group)
      : first_channel(group * channels) {
    const int stripe = blocks.quotient(n, 2);
    batch = blocks.quotient(stripe, 1);
    top = (stripe - batch * blocks.size(1)) * rows;
    left = (n - stripe * blocks.size(2)) * cols;
  }

  // This thread's first channel and output, within the block's.
  __forceinline__ static int own_channel() {
    return thread_id() % Config::lanes * Config::channels;
  }
  __forceinline__ static int own_row() {
    return thread_id() / (Config::lanes * Config::across) * Config::patch_rows;
  }
  __forceinline__ static int own_col() {
    return thread_id() / Config::lanes % Config::across * Config::patch_cols;
  }

  int first_channel, batch, top, left;
};

/// Some pixels of a block's channels, in shared memory.
template <class Config, class T, int Rows, int Cols>
struct Pixels {
  using Block = PatchBlock<Config>;

  __forceinline__ void start_copy(const auto& x, const Block& block, int top, int left) {
    constexpr int vec = 16 / sizeof(T);
    constexpr int lanes = Block::channels / vec;
    const int lane = thread_id() % lanes * vec;
    const bool has_channel = block.first_channel + lane < x.size(1);
    const T* const plane = &x(block.batch, has_channel ? block.first_channel + lane : 0, 0, 0, 0);
#pragma unroll
    for (int first = 0; first < Rows * Cols; first += Config::threads / lanes) {
      const unsigned pixel = first + thread_id() / lanes;
      if (pixel >= Rows * Cols) break;
      const int h = top + static_cast<int>(pixel / Cols);
      const int w = left + static_cast<int>(pixel % Cols);
      const bool exists = has_pixel(x, h, w) & has_channel;
      const auto offset = h * x.stride(3) + w * x.stride(4);
      hardware::start_copy<16>(&values[pixel][lane], plane + (exists ? offset : 0), exists);
    }
  }

  /// A `read` for `for_each_term`, of this thread's channels.
  __forceinline__ auto reader(int top, int left) const {
    const T* const first = &values[top * Cols + left][Block::own_channel()];
    return [first](int down, int across) {
      using Own = Vector<T, Config::channels>;
      const Own own =
          *reinterpret_cast<const Own*>(first + (down * Cols + across) * Block::channels);
      return Vector<Compute<T>, Config::channels>::generate([&](int k) { return own[k]; });
    };
  }

  alignas(16) T values[Rows * Cols][Block::channels];
};

/// The inputs under a block's patches.
template <class Config, class T>
struct Inputs
    : Pixels<Config, T, (PatchBlock<Config>::rows - 1) * Config::stride_h + Config::height,
             (PatchBlock<Config>::cols - 1) * Config::stride_w + Config::width> {
  using Block = PatchBlock<Config>;

  __forceinline__ void start(const auto& x, const Block& block, int origin_h, int origin_w) {
    this->start_copy(x, block, block.top * Config::stride_h + origin_h,
                     block.left * Config::stride_w + origin_w);
  }
  __forceinline__ void visit_terms(auto term) const {
    for_each_term<Config, Config::height>(
        this->reader(Block::own_row() * Config::stride_h, Block::own_col() * Config::stride_w),
        term);
  }
};

/// A thread keeps its filters, while the block walks through a share of `blocks`.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    correlate_staged(auto blocks, auto y, auto x, auto filters, auto bias, int origin_h,
                     int origin_w) {
  using Block = PatchBlock<Config>;
  using Stage = Inputs<Config, ElementOf<decltype(x)>>;
  using Own = Patch<Config, decltype(x)>;
  const auto block_at = [&](int step) {
    return Block(blocks, program_id(1) + step * program_count(1), program_id(0));
  };
  // Threads past the last channel repeat its work, and write nothing.
  const int wanted = program_id(0) * Block::channels + Block::own_channel();
  const int channel = min(wanted, static_cast<int>(x.size(1)) - Config::channels);
  Channels<Config, decltype(x)> taps[Config::height][Config::width];
#pragma unroll
  for (int n = 0; n < Config::height * Config::width; ++n) {
    taps[n / Config::width][n % Config::width] = pool::read_channels<Config::channels>(
        filters, pool::Plane<int>{0, channel, true}, 0, n / Config::width, n % Config::width);
  }

  pipeline<Stage, 2>(
      ceil_div(static_cast<int>(blocks.numel()) - program_id(1), program_count(1)),
      [&](Stage& stage, int step) { stage.start(x, block_at(step), origin_h, origin_w); },
      [&](const Stage& stage, int step) {
        const Block block = block_at(step);
        const pool::Plane<int> plane{block.batch, channel, true};
        Own sums = patch_of_biases<Own, Config>(bias, plane);
        stage.visit_terms([&](int r, int s, int i, int j, const auto& input) {
          add_product(sums.at[i][j], input, taps[r][s]);
        });
        if (wanted != channel) return;
        write_patch<Config>(y, plane, (block.top + Block::own_row()) / Config::patch_rows,
                            (block.left + Block::own_col()) / Config::patch_cols, sums);
      });
}

/// The same walk, in which a thread keeps the sums of its filters' gradients.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    filter_gradient_staged(auto blocks, auto x, auto dy, Output<4> auto parts, int origin_h,
                           int origin_w) {
  using Block = PatchBlock<Config>;
  using T = ElementOf<decltype(x)>;
  struct Stage {
    Inputs<Config, T> inputs;
    Pixels<Config, T, Block::rows, Block::cols> grads;
  };
  Channels<Config, decltype(x)> sums[Config::height][Config::width] = {};
  pipeline<Stage, 2>(
      ceil_div(static_cast<int>(blocks.numel()) - program_id(1), program_count(1)),
      [&](Stage& stage, int step) {
        const Block block(blocks, program_id(1) + step * program_count(1), program_id(0));
        stage.inputs.start(x, block, origin_h, origin_w);
        stage.grads.start_copy(dy, block, block.top, block.left);
      },
      [&](const Stage& stage) {
        const auto grad = stage.grads.reader(Block::own_row(), Block::own_col());
        stage.inputs.visit_terms([&](int r, int s, int i, int j, const auto& input) {
          add_product(sums[r][s], input, grad(i, j));
        });
      });
  leave_filters<Config>(sums, parts, 0, program_id(0) * Block::channels + Block::own_channel());
}

}  // namespace tiletune::convolving

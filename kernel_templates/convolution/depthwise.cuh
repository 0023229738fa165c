// Convolutions with a filter for each channel. They have too few products for the tensor cores, and
// too many to load a factor for each. So a thread takes a patch of outputs, `Config::patch_rows` by
// `Config::patch_cols`, and loads each input under it once. A dilated side has patches of 1.
#pragma once

#include "../lines/optional.cuh"
#include "../lines/passes.cuh"
#include "../pool/places.cuh"

namespace tiletune::convolving {

template <class Config, class V>
using Channels = Vector<Compute<ElementOf<V>>, Config::channels>;

template <class Config, class V>
struct Patch {
  Channels<Config, V> at[Config::patch_rows][Config::patch_cols];
};

template <class T, int Size>
__forceinline__ void add_product(Vector<T, Size>& sums, const Vector<T, Size>& a,
                                 const Vector<T, Size>& b) {
#pragma unroll
  for (int k = 0; k < Size; ++k) sums.parts[k] += a[k] * b[k];
}

/// Calls `term(r, s, i, j, input)` for each of `TapRows` rows of taps (r, s), and each output (i,
/// j) of a patch. `top` and `left` are where the first of those reads.
template <class Config, int TapRows, class V>
__forceinline__ void for_each_term(const V& x, auto plane, int top, int left, auto term) {
  constexpr int down = (Config::patch_rows - 1) * Config::stride_h + TapRows;
  constexpr int across = (Config::patch_cols - 1) * Config::stride_w + Config::width;
#pragma unroll(Config::unrolls ? down : 1)
  for (int line = 0; line < down; ++line) {
    const int h = top + line * Config::dilation_h;
    Channels<Config, V> inputs[across];
#pragma unroll
    for (int k = 0; k < across; ++k) {
      const int w = left + k * Config::dilation_w;
      const bool exists = static_cast<unsigned>(h) < static_cast<unsigned>(x.size(3)) &&
                          static_cast<unsigned>(w) < static_cast<unsigned>(x.size(4));
      inputs[k] = pool::read_channels<Config::channels>(x, plane, 0, h, w, exists);
    }
#pragma unroll
    for (int i = 0; i < Config::patch_rows; ++i) {
      const int r = line - i * Config::stride_h;
      if (r < 0 || r >= TapRows) continue;
#pragma unroll
      for (int s = 0; s < Config::width; ++s) {
#pragma unroll
        for (int j = 0; j < Config::patch_cols; ++j)
          term(r, s, i, j, inputs[j * Config::stride_w + s]);
      }
    }
  }
}

/// Calls `visit(values, h, w, exists)` for each place of a patch of `y`.
template <class Config>
__forceinline__ void for_each_output(auto& patch, const auto& y, int down, int across, auto visit) {
#pragma unroll
  for (int n = 0; n < Config::patch_rows * Config::patch_cols; ++n) {
    const int h = down * Config::patch_rows + n / Config::patch_cols;
    const int w = across * Config::patch_cols + n % Config::patch_cols;
    visit(patch.at[n / Config::patch_cols][n % Config::patch_cols], h, w,
          h < y.size(3) && w < y.size(4));
  }
}

/// `filters` are in the type of the sums, and repeat through the batch.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    correlate(auto extent, auto y, auto x, auto filters, [[maybe_unused]] auto bias, int origin_h,
              int origin_w) {
  using Own = Patch<Config, decltype(x)>;
  const auto compute = [&](auto plane, auto at) {
    Own sums{};
    if constexpr (lines::is_given<decltype(bias)>) {
      for_each_output<Config>(sums, y, 0, 0, [&](auto& sum, int, int, bool) {
        sum = sum.generate([&](int k) { return bias(plane.channel + k); });
      });
    }
    for_each_term<Config, Config::height>(
        x, plane, at.h * Config::patch_rows * Config::stride_h + origin_h,
        at.w * Config::patch_cols * Config::stride_w + origin_w,
        [&](int r, int s, int i, int j, const auto& input) {
          add_product(sums.at[i][j], input,
                      pool::read_channels<Config::channels>(filters, plane, 0, r, s));
        });
    return sums;
  };
  pool::for_each_place<Config>(extent, compute, [&](auto plane, auto at, const Own& sums) {
    for_each_output<Config>(sums, y, at.h, at.w, [&](const auto& sum, int h, int w, bool exists) {
      if (exists) pool::write_channels(y, plane, 0, h, w, sum);
    });
  });
}

/// A thread keeps the sums of `Config::tap_rows` rows of its channels' filters through many
/// patches, which `patches` counts as (batch, down, across). `Config::lanes` threads lie along the
/// channels. Each block leaves a filter in `parts`, which is (part, height, width, channel).
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    filter_gradient(auto patches, auto x, auto dy, Output<4> auto parts, int origin_h,
                    int origin_w) {
  using Index = typename decltype(patches)::Index;
  constexpr int slots = Config::threads / Config::lanes;
  const int channel =
      (program_id(0) * Config::lanes + thread_id() % Config::lanes) * Config::channels;
  const bool has_channel = channel < x.size(1);
  const int first_tap = program_id(2) * Config::tap_rows;

  Channels<Config, decltype(x)> sums[Config::tap_rows][Config::width] = {};
#pragma unroll 1
  for (Index n = program_id(1) * slots + thread_id() / Config::lanes;
       has_channel && n < patches.numel(); n += program_count(1) * slots) {
    const Index stripe = patches.quotient(n, 2);
    const pool::Plane<Index> plane{patches.quotient(stripe, 1), channel, true};
    const auto down = static_cast<int>(stripe - plane.batch * patches.size(1));
    const auto across = static_cast<int>(n - stripe * patches.size(2));
    Patch<Config, decltype(x)> grads;
    for_each_output<Config>(grads, dy, down, across, [&](auto& grad, int h, int w, bool exists) {
      grad = pool::read_channels<Config::channels>(dy, plane, 0, h, w, exists);
    });
    for_each_term<Config, Config::tap_rows>(
        x, plane,
        down * Config::patch_rows * Config::stride_h + origin_h + first_tap * Config::dilation_h,
        across * Config::patch_cols * Config::stride_w + origin_w,
        [&](int r, int s, int i, int j, const auto& input) {
          add_product(sums[r][s], input, grads.at[i][j]);
        });
  }

#pragma unroll
  for (int tap = 0; tap < Config::tap_rows * Config::width; ++tap) {
    auto& sum = sums[tap / Config::width][tap % Config::width];
    block_reduce<Config::threads, slots, Config::lanes>(sum.parts, Plus{});
    if (has_channel && thread_id() < Config::lanes)
      sum.template store<sizeof(sum[0])>(
          &parts(program_id(1), first_tap + tap / Config::width, tap % Config::width, channel));
  }
}

template <class Config>
__global__ void __launch_bounds__(Config::threads) add_filters(auto parts, auto filters) {
  lines::add_parts<Config>(parts, filters);
}

}  // namespace tiletune::convolving

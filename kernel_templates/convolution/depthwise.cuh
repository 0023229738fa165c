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
/// j) of a patch. `read(down, across)` gives the input that lies so far from the first.
template <class Config, int TapRows>
__forceinline__ void for_each_term(auto read, auto term) {
  constexpr int down = (Config::patch_rows - 1) * Config::stride_h + TapRows;
  constexpr int across = (Config::patch_cols - 1) * Config::stride_w + Config::width;
#pragma unroll(Config::unrolls ? down : 1)
  for (int line = 0; line < down; ++line) {
    decltype(read(0, 0)) inputs[across];
#pragma unroll
    for (int k = 0; k < across; ++k)
      inputs[k] = read(line * Config::dilation_h, k * Config::dilation_w);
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

__forceinline__ bool has_pixel(const auto& x, int h, int w) {
  return (static_cast<unsigned>(h) < static_cast<unsigned>(x.size(3))) &
         (static_cast<unsigned>(w) < static_cast<unsigned>(x.size(4)));
}

/// A `read` for `for_each_term`, of a plane in global memory.
template <class Config>
__forceinline__ auto reader_of(const auto& x, auto plane, int top, int left) {
  return [=, &x](int down, int across) {
    const int h = top + down;
    const int w = left + across;
    return pool::read_channels<Config::channels>(x, plane, 0, h, w, has_pixel(x, h, w));
  };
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

template <class Own, class Config, class Bias>
__forceinline__ Own patch_of_biases([[maybe_unused]] const Bias& bias,
                                    [[maybe_unused]] auto plane) {
  Own sums{};
  if constexpr (lines::is_given<Bias>) {
#pragma unroll
    for (int n = 0; n < Config::patch_rows * Config::patch_cols; ++n) {
      auto& sum = sums.at[n / Config::patch_cols][n % Config::patch_cols];
      sum = sum.generate([&](int k) { return bias(plane.channel + k); });
    }
  }
  return sums;
}

template <class Config>
__forceinline__ void write_patch(const auto& y, auto plane, int down, int across,
                                 const auto& sums) {
  const auto write = [&](bool is_whole) {
    for_each_output<Config>(sums, y, down, across, [&](const auto& sum, int h, int w, bool exists) {
      if (is_whole || exists) pool::write_channels(y, plane, 0, h, w, sum);
    });
  };
  // Each store of a patch at an edge is a branch of its own.
  if ((down + 1) * Config::patch_rows <= y.size(3) &&
      (across + 1) * Config::patch_cols <= y.size(4))
    return write(true);
  write(false);
}

/// `filters` are in the type of the sums, and repeat through the batch.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    correlate(auto extent, auto y, auto x, auto filters, auto bias, int origin_h, int origin_w) {
  using Own = Patch<Config, decltype(x)>;
  const auto compute = [&](auto plane, auto at) {
    Own sums = patch_of_biases<Own, Config>(bias, plane);
    for_each_term<Config, Config::height>(
        reader_of<Config>(x, plane, at.h * Config::patch_rows * Config::stride_h + origin_h,
                          at.w * Config::patch_cols * Config::stride_w + origin_w),
        [&](int r, int s, int i, int j, const auto& input) {
          add_product(sums.at[i][j], input,
                      pool::read_channels<Config::channels>(filters, plane, 0, r, s));
        });
    return sums;
  };
  pool::for_each_place<Config>(extent, compute, [&](auto plane, auto at, const Own& sums) {
    write_patch<Config>(y, plane, at.h, at.w, sums);
  });
}

/// Adds up the block's sums for some rows of taps, and leaves them in `parts`, which is (part,
/// height, width, channel). `Config::lanes` threads lie along the channels.
template <class Config, class Sum, int TapRows>
__forceinline__ void leave_filters(Sum (&sums)[TapRows][Config::width], const auto& parts,
                                   int first_tap, int channel) {
#pragma unroll
  for (int tap = 0; tap < TapRows * Config::width; ++tap) {
    Sum& sum = sums[tap / Config::width][tap % Config::width];
    block_reduce<Config::threads, Config::threads / Config::lanes, Config::lanes>(sum.parts,
                                                                                  Plus{});
    if (channel < parts.size(3) && thread_id() < Config::lanes)
      sum.template store<sizeof(sum[0])>(
          &parts(program_id(1), first_tap + tap / Config::width, tap % Config::width, channel));
  }
}

/// A thread keeps the sums of `Config::tap_rows` rows of its channels' filters through many
/// patches, which `patches` counts as (batch, down, across).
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
        reader_of<Config>(x, plane,
                          down * Config::patch_rows * Config::stride_h + origin_h +
                              first_tap * Config::dilation_h,
                          across * Config::patch_cols * Config::stride_w + origin_w),
        [&](int r, int s, int i, int j, const auto& input) {
          add_product(sums[r][s], input, grads.at[i][j]);
        });
  }
  leave_filters<Config>(sums, parts, first_tap, channel);
}

template <class Config>
__global__ void __launch_bounds__(Config::threads) add_filters(auto parts, auto filters) {
  lines::add_parts<Config>(parts, filters);
}

}  // namespace tiletune::convolving

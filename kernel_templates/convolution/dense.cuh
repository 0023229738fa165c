// A dense convolution is a product in which one factor is the input's windows. That matrix has a
// row for each pixel of the output, and a column for each tap of the filter and each channel. It
// exists only in shared memory, a tile at a time, and matmul's loop does the rest.
#pragma once

#include "../dot/wide_access.cuh"
#include "../lines/optional.cuh"
#include "../matmul.cuh"

namespace tiletune::convolving {

/// Along one side, an output's tap reads the input at output * stride + origin + tap * dilation.
struct Sweep {
  __forceinline__ int at(int output, int tap) const {
    return output * stride + origin + tap * dilation;
  }

  int stride, origin, dilation;
};

/// One group's windows. `image` is (batch, height, width, channel), with its channels in aligned
/// vectors. Only the sizes of the next two matter: (batch, height, width) of the output, and
/// (height, width, channel) of a filter.
template <class Image, class Pixels, class Taps>
struct WindowMatrix {
  Image image;
  const Pixels& pixels;
  const Taps& taps;
  Sweep down, across;
};

template <int Threads, class S, class Image, class Pixels, class Taps>
__forceinline__ void copy_async(S& tile, const WindowMatrix<Image, Pixels, Taps>& windows,
                                int64 first_row, int64 first_col) {
  using T = typename S::Element;
  using Row = typename Pixels::Index;
  using Col = typename Taps::Index;
  constexpr int vec = 16 / sizeof(T);
  constexpr int across = S::cols / vec;
  static_assert(Threads % across == 0, "a thread stays in one column");
  const auto& [image, pixels, taps, down, sideways] = windows;

  // A loop moves along the rows or the columns, and the compiler takes the other's work out of it.
  const int position = thread_id() % across * vec;
  const Col col = static_cast<Col>(first_col) + position;
  const Col tap = taps.quotient(col, 2);
  const Col tap_row = taps.quotient(tap, 1);
#pragma unroll
  for (int first = 0; first < S::rows; first += Threads / across) {
    const int line = first + thread_id() / across;
    if (S::rows % (Threads / across) != 0 && line >= S::rows) break;
    const Row row = static_cast<Row>(first_row) + line;
    const Row stripe = pixels.quotient(row, 2);
    const Row sample = pixels.quotient(stripe, 1);
    const int h = down.at(stripe - sample * pixels.size(1), tap_row);
    const int w = sideways.at(row - stripe * pixels.size(2), tap - tap_row * taps.size(1));
    const bool is_inside = (sample < pixels.size(0)) & (tap_row < taps.size(0)) &
                           (static_cast<unsigned>(h) < static_cast<unsigned>(image.size(1))) &
                           (static_cast<unsigned>(w) < static_cast<unsigned>(image.size(2)));
    const T* const from = is_inside ? &image(sample, h, w, col - tap * taps.size(2)) : image.data;
    if constexpr (hardware::is_ampere) {
      hardware::start_copy<16>(tile.at(line, position), from, is_inside);
    } else {
      (is_inside ? Vector<T, vec>::template load<16>(from) : Vector<T, vec>{})
          .template store<16>(tile.at(line, position));
    }
  }
}

/// The windows of every group, with what matmul asks of a batch of matrices.
template <class Images, class Pixels, class Taps>
struct Windows {
  using Element = typename Images::Element;
  static constexpr int rank = 3;

  static constexpr bool is_unit(int dim) { return dim == 2; }
  __forceinline__ auto size(int /*last*/) const { return taps.numel(); }
  template <int, int>
  __forceinline__ auto numel() const {
    return images.size(0);
  }
  __forceinline__ auto matrix(int group) const {
    return WindowMatrix<decltype(images[0]), Pixels, Taps>{images[group], pixels, taps, down,
                                                           across};
  }

  const Images& images;
  const Pixels& pixels;
  const Taps& taps;
  Sweep down, across;
};

/// The windows of one group, for the copy engine to gather. `M` maps the images' windows, and a
/// panel of its tile lies within one tap.
template <class M, class View>
struct MappedWindows {
  using Tile = typename M::Tile;

  __forceinline__ void load(Tile& tile, Arrival arrival, int row, int col, int /*group*/) const {
    const auto& [images, pixels, taps, down, across] = view;
    const int stripe = pixels.quotient(row, 2);
    const int sample = pixels.quotient(stripe, 1);
    const int h = down.at(stripe - sample * pixels.size(1), 0);
    const int w = across.at(row - stripe * pixels.size(2), 0);
#pragma unroll
    for (int panel = 0; panel < Tile::panels; ++panel) {
      // Columns past the last tap are never stored, and may hold anything.
      const int own = min(col + panel * Tile::panel_length, taps.numel() - Tile::panel_length);
      const int tap = taps.quotient(own, 2);
      const int tap_row = taps.quotient(tap, 1);
      hardware::start_window_load(tile.elements + panel * Tile::lines * Tile::panel_length, encoded,
                                  {own - tap * taps.size(2), w, h, sample},
                                  (tap - tap_row * taps.size(1)) * across.dilation,
                                  tap_row * down.dilation, arrival.barrier);
    }
  }

  const EncodedMap& encoded;
  View view;
};

template <class Bias>
__forceinline__ auto adding(const Bias& bias) {
  return [&](const auto& sum, [[maybe_unused]] auto read) {
    if constexpr (lines::is_given<Bias>) {
      return sum + read(bias);
    } else {
      return sum;
    }
  };
}

/// `other` is the filters, and the windows times those are the output. Or with
/// `Config::gives_filters` it is the output's gradient, and that times the windows is the filters'.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    multiply(auto y, auto images, auto pixels, auto taps, auto other, auto bias, int stride_h,
             int origin_h, int dilation_h, int stride_w, int origin_w, int dilation_w, int steps) {
  constexpr Precision precision = Config::is_tf32 ? Precision::tf32 : Precision::full;
  const Windows<decltype(images), decltype(pixels), decltype(taps)> windows{
      images, pixels, taps, {stride_h, origin_h, dilation_h}, {stride_w, origin_w, dilation_w}};
  if constexpr (Config::gives_filters) {
    matmul::multiply<Config, precision, Config::by_warpgroups>(other, windows, y, steps, 1,
                                                               adding(bias));
  } else {
    matmul::multiply<Config, precision, Config::by_warpgroups>(windows, other, y, steps, 1,
                                                               adding(bias));
  }
}

/// The same in Hopper's way.
template <class Config>
__global__ void __launch_bounds__(Config::block, Config::resident)
    multiply_mapped(const __grid_constant__ auto y, auto images, auto pixels, auto taps,
                    const __grid_constant__ Mapped auto other, auto bias, int stride_h,
                    int origin_h, int dilation_h, int stride_w, int origin_w, int dilation_w,
                    int steps, const __grid_constant__ Mapped auto map) {
  using View = Windows<decltype(images), decltype(pixels), decltype(taps)>;
  const MappedWindows<decltype(map), View> windows{
      map.encoded,
      {images, pixels, taps, {stride_h, origin_h, dilation_h}, {stride_w, origin_w, dilation_w}}};
  if constexpr (Config::gives_filters) {
    matmul::multiply<Config, Precision::full>(other, windows, y, steps, 1, adding(bias));
  } else {
    matmul::multiply<Config, Precision::full>(windows, other, y, steps, 1, adding(bias));
  }
}

template <class Config>
__global__ void __launch_bounds__(Config::threads) add_parts(auto parts, auto y, auto bias) {
  matmul::add_parts<Config>(parts, y, adding(bias));
}

}  // namespace tiletune::convolving

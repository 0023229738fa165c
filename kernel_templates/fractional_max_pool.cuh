// One kernel serves 2d and 3d: tensors are (batch, channel, depth, height, width), and a 2d call
// has a depth of 1. A plane is one batch's channel.
#pragma once

#include "tile/atomics.cuh"
#include "tile/transpose.cuh"

namespace tiletune::pool {

template <class Index>
struct Plane {
  Index batch, channel;
  bool exists;
};

template <class Index>
struct Position {
  Index t, h, w, number;
  bool exists;
};

// Past the end, a tile repeats the last plane and position, so that its loads need no masks.
// Where the tensors are `dense`, the channel counts on through the batches.
template <int Axis, class Config, class V>
__forceinline__ auto planes_of(const V& output, auto tile) {
  using Index = typename V::Index;
  const Index count = output.size(0) * output.size(1);
  const auto locate = [&](Index wanted) {
    const Index plane = min(wanted, count - 1);
    const Index batch = Config::dense ? 0 : output.quotient(plane, 1);
    return Plane<Index>{batch, plane - batch * output.size(1), wanted < count};
  };
  return map(locate, coordinates<Axis, Index>(tile));
}

template <int Axis, int Dims, class V>
__forceinline__ auto positions_of(const V& output, auto tile) {
  using Index = typename V::Index;
  const Index count = output.size(2) * output.size(3) * output.size(4);
  const auto locate = [&](Index wanted) {
    const Index position = min(wanted, count - 1);
    const Index line = output.quotient(position, 4);
    const Index t = Dims == 3 ? output.quotient(line, 3) : 0;
    return Position<Index>{t, line - t * output.size(3), position - line * output.size(4), position,
                           wanted < count};
  };
  return map(locate, coordinates<Axis, Index>(tile));
}

/// Where window `i` of `count` starts, in exactly PyTorch's arithmetic.
template <class Index, class T>
__forceinline__ Index window_start(Index i, Index count, Index last_start, T sample, T alpha) {
  const T u = fmin(fmax(sample, T{0}), T{1});
  const Index start =
      static_cast<Index>((static_cast<T>(i) + u) * alpha) - static_cast<Index>(u * alpha);
  return i == count - 1 ? last_start : min(start, last_start);
}

template <class T, class Index>
struct Winner {
  T value;
  Index index;
};

/// The first maximum of a window, or its last NaN. Indices step by the plane's sizes.
template <class Config, class V, class Index>
__forceinline__ auto winner_of(const V& window, Index first, Index height, Index width) {
  using T = Compute<ElementOf<V>>;
  constexpr int lines = Config::depth * Config::height;
  Winner<T, Index> best{static_cast<T>(window(0, 0, 0)), 0};
#pragma unroll(lines* Config::width <= 32 ? lines : 1)
  for (int line = 0; line < lines; ++line) {
    const int t = line / Config::height;
    const int h = line % Config::height;
#pragma unroll(smaller(Config::width, 8))
    for (int w = 0; w < Config::width; ++w) {
      const auto value = static_cast<T>(window(t, h, w));
      if (value > best.value || value != value) best = {value, (t * height + h) * width + w};
    }
  }
  return Winner<T, Index>{best.value, first + best.index};
}

/// A tile is planes by positions. With `turned` it is read with its lanes along the planes, as
/// suits channels-last input, and then turned over.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    fractional_max_pool(Input<5> auto x, Input<3> auto samples, Output<5> auto values,
                        Output<5> auto indices, Compute<ElementOf<decltype(x)>> alpha_t,
                        Compute<ElementOf<decltype(x)>> alpha_h,
                        Compute<ElementOf<decltype(x)>> alpha_w) {
  using T = decltype(alpha_t);
  using Index = typename decltype(x)::Index;
  constexpr int dims = Config::dims;
  const auto tile = Tile<Config, Config::planes, Config::positions>::at(
      int64{program_id(2)} * program_count(1) + program_id(1), program_id(0));
  const auto planes = planes_of<0, Config>(values, tile);
  const auto positions = positions_of<1, dims>(values, tile);

  const auto pool = [&](auto plane, auto at) {
    const auto start = [&](int dim, Index i, int extent, int sample, T alpha) {
      return window_start<Index>(i, values.size(dim), x.size(dim) - extent,
                                 static_cast<T>(samples(plane.batch, plane.channel, sample)),
                                 alpha);
    };
    // Samples are (W, H) in 2d, and (T, H, W) in 3d.
    const Index t = dims == 3 ? start(2, at.t, Config::depth, 0, alpha_t) : 0;
    const Index h = start(3, at.h, Config::height, 1, alpha_h);
    const Index w = start(4, at.w, Config::width, dims == 3 ? 2 : 0, alpha_w);
    const auto window = x.template window<1, 1, Config::depth, Config::height, Config::width>(
        plane.batch, plane.channel, t, h, w);
    return winner_of<Config>(window.template slice<2>(0), (t * x.size(3) + h) * x.size(4) + w,
                             x.size(3), x.size(4));
  };
  const auto write = [&](auto plane, auto at, Winner<T, Index> winner) {
    if (!plane.exists || !at.exists) return;
    const auto place_in = [&](const auto& view) -> auto& {
      return Config::dense ? view.data[plane.channel * values.template numel<2>() + at.number]
                           : view(plane.batch, plane.channel, at.t, at.h, at.w);
    };
    place_in(values) = static_cast<ElementOf<decltype(values)>>(winner.value);
    if constexpr (Config::with_indices) place_in(indices) = winner.index;
  };

  if constexpr (Config::turned) {
    const auto turned = transpose(tile);
    const auto winners =
        map(pool, planes_of<1, Config>(values, turned), positions_of<0, dims>(values, turned));
    for_each(write, planes, positions, transpose(winners));
  } else {
    for_each(write, planes, positions, map(pool, planes, positions));
  }
}

}  // namespace tiletune::pool

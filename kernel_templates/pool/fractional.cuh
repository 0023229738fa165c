// Fractional max pooling, whose windows start at places that each plane's samples choose.
#pragma once

#include "../tile/atomics.cuh"
#include "places.cuh"

namespace tiletune::pool {

/// Where window `i` of `count` starts, in exactly PyTorch's arithmetic.
template <class Index, class T>
__forceinline__ Index window_start(Index i, Index count, Index last_start, T sample, T alpha) {
  const T u = fmin(fmax(sample, T{0}), T{1});
  const Index start =
      static_cast<Index>((static_cast<T>(i) + u) * alpha) - static_cast<Index>(u * alpha);
  return i == count - 1 ? last_start : min(start, last_start);
}

/// Indices step by the plane's sizes.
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
    for (int w = 0; w < Config::width; ++w)
      best.meet(static_cast<T>(window(t, h, w)), (t * height + h) * width + w);
  }
  return Winner<T, Index>{best.value, first + best.index};
}

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    fractional_max_pool(Input<5> auto x, Input<3> auto samples, Output<5> auto values,
                        Output<5> auto indices, Compute<ElementOf<decltype(x)>> alpha_t,
                        Compute<ElementOf<decltype(x)>> alpha_h,
                        Compute<ElementOf<decltype(x)>> alpha_w) {
  using T = decltype(alpha_t);
  using Index = typename decltype(x)::Index;
  constexpr int dims = Config::dims;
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
    const auto place_in = [&](const auto& view) -> auto& {
      return Config::dense ? view.data[plane.channel * values.template numel<2>() + at.number]
                           : view(plane.batch, plane.channel, at.t, at.h, at.w);
    };
    place_in(values) = static_cast<ElementOf<decltype(values)>>(winner.value);
    if constexpr (Config::with_indices) place_in(indices) = winner.index;
  };
  for_each_place<Config>(values, pool, write);
}

}  // namespace tiletune::pool

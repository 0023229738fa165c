// Max, average and Lp pools, with windows at even steps or adaptive ones. A backward pass gathers
// from the windows that cover each place, and so needs no atomics and no zeroing.
#pragma once

#include "../elementwise/functions.cuh"
#include "places.cuh"

namespace tiletune::pool {

/// `count` coordinates, `step` apart, of which those from `low` up to `high` exist.
template <class Index>
struct Run {
  __forceinline__ bool has(Index at) const { return at >= low && at < high; }

  Index first, count, step, low, high;
};

/// How the windows move along one side: 0 is the depth, 1 the height and 2 the width.
template <class Config, int Side, class Index>
struct Sweep {
  static constexpr int own(int depth, int height, int width) {
    return Side == 0 ? depth : Side == 1 ? height : width;
  }
  static constexpr int size = own(Config::size0, Config::size1, Config::size2);
  static constexpr int stride = own(Config::stride0, Config::stride1, Config::stride2);
  static constexpr int padding = own(Config::padding0, Config::padding1, Config::padding2);
  static constexpr int dilation = own(Config::dilation0, Config::dilation1, Config::dilation2);
  static constexpr int span = (size - 1) * dilation + 1;
  static constexpr bool is_absent = Side < 3 - Config::dims;

  /// The inputs of one output.
  __forceinline__ Run<Index> window(Index output) const {
    if constexpr (is_absent) return {0, 1, 1, 0, 1};
    if constexpr (Config::is_adaptive) return share(output, outputs, inputs);
    const Index first = output * stride - padding;
    return {first, size, dilation, padding > 0 ? 0 : first, inputs};
  }

  /// The outputs whose windows reach across one input.
  __forceinline__ Run<Index> covering(Index input) const {
    if constexpr (is_absent) return {0, 1, 1, 0, 1};
    if constexpr (Config::is_adaptive) return share(input, inputs, outputs);
    const auto past = static_cast<Wrapping<Index>>(input + padding);
    const auto last = static_cast<Index>(past / stride);
    const Index low = past < span ? 0 : static_cast<Index>((past - span) / stride + 1);
    constexpr int most = ceil_div(span, stride);
    return {last - (most - 1), most, 1, low, outputs};
  }

  /// How many elements an average counts.
  __forceinline__ Index divisor(Index output) const {
    const Run<Index> run = window(output);
    if constexpr (is_absent || Config::is_adaptive) return run.count;
    return Config::counts_padding ? min(run.first + size, inputs + padding) - run.first
                                  : min(run.first + size, inputs) - max(run.first, Index{0});
  }

  /// Those of `others` that overlap the `n`th of `count`, where both cut up one length evenly.
  __forceinline__ static Run<Index> share(Index n, Index count, Index others) {
    using Wide = Conditional<Config::has_long_sides != 0, uint64, unsigned>;
    const auto first = static_cast<Index>(Wide(n) * others / count);
    const auto end = static_cast<Index>((Wide(n + 1) * others + count - 1) / count);
    return {first, end - first, 1, first, end};
  }

  Index inputs, outputs;
};

/// All three sweeps, between the larger tensor of a pool and the smaller.
template <class Config, class Index>
class Windows {
 public:
  __forceinline__ Windows(const auto& input, const auto& output)
      : t_{static_cast<Index>(input.size(2)), static_cast<Index>(output.size(2))},
        h_{static_cast<Index>(input.size(3)), static_cast<Index>(output.size(3))},
        w_{static_cast<Index>(input.size(4)), static_cast<Index>(output.size(4))} {}

  // These two call `visit(t, h, w, exists)`, in row-major order.
  __forceinline__ void for_each_input(auto at, auto visit) const {
    walk(t_.window(at.t), h_.window(at.h), w_.window(at.w), visit);
  }
  __forceinline__ void for_each_output(auto at, auto visit) const {
    walk(t_.covering(at.t), h_.covering(at.h), w_.covering(at.w), visit);
  }

  /// An input's place within its plane.
  __forceinline__ Index number(Index t, Index h, Index w) const {
    return (t * h_.inputs + h) * w_.inputs + w;
  }

  /// That of the first input of a window that is no padding.
  __forceinline__ Index first_number(auto at) const {
    const auto first = [](Run<Index> run) {
      return run.first + (run.first < run.low ? ceil_div(-run.first, run.step) * run.step : 0);
    };
    return number(first(t_.window(at.t)), first(h_.window(at.h)), first(w_.window(at.w)));
  }

  /// What a window's sum is divided by. `chosen` is the caller's own divisor, or 0. An Lp pool
  /// sums, but scales up a window that the edge has cut, as PyTorch does.
  template <class T>
  __forceinline__ T divisor(Index t, Index h, Index w, T chosen) const {
    const auto count = static_cast<T>(t_.divisor(t) * h_.divisor(h) * w_.divisor(w));
    return Config::has_power ? count / (T{Config::size0} * Config::size1 * Config::size2)
           : chosen != 0     ? chosen
                             : count;
  }

 private:
  __forceinline__ static void walk(Run<Index> ts, Run<Index> hs, Run<Index> ws, auto visit) {
    constexpr int outer = Config::unrolls ? 64 : 1;
#pragma unroll(outer)
    for (Index i = 0; i < ts.count; ++i) {
#pragma unroll(outer)
      for (Index j = 0; j < hs.count; ++j) {
#pragma unroll(larger(outer, 4))
        for (Index k = 0; k < ws.count; ++k) {
          const Index t = ts.first + i * ts.step;
          const Index h = hs.first + j * hs.step;
          const Index w = ws.first + k * ws.step;
          visit(t, h, w, ts.has(t) && hs.has(h) && ws.has(w));
        }
      }
    }
  }

  Sweep<Config, 0, Index> t_;
  Sweep<Config, 1, Index> h_;
  Sweep<Config, 2, Index> w_;
};

/// An empty vector stands for a tensor that a pool does without.
template <class V>
inline constexpr bool is_passed = V::rank == 5;

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    max_pool(auto extent, auto y, auto x, auto indices) {
  using T = Compute<ElementOf<decltype(x)>>;
  using Index = typename decltype(x)::Index;
  constexpr int channels = Config::channels;
  struct Winners {
    Winner<T, Index> of[channels];
  };
  const Windows<Config, Index> windows(x, y);
  const auto pool = [&](auto plane, auto at) {
    Winners best;
#pragma unroll
    for (auto& one : best.of) one = {lowest<T>(), windows.first_number(at)};
    windows.for_each_input(at, [&](Index t, Index h, Index w, bool exists) {
      const auto values = read_channels<channels>(x, plane, t, h, w, exists);
#pragma unroll
      for (int k = 0; k < channels; ++k)
        best.of[k].meet(values[k], windows.number(t, h, w), exists);
    });
    return best;
  };
  for_each_place<Config>(extent, pool, [&](auto plane, auto at, const Winners& best) {
    write_channels(y, plane, at.t, at.h, at.w,
                   Vector<T, channels>::generate([&](int k) { return best.of[k].value; }));
    if constexpr (is_passed<decltype(indices)>) {
      write_channels(indices, plane, at.t, at.h, at.w,
                     Vector<Index, channels>::generate([&](int k) { return best.of[k].index; }));
    }
  });
}

/// Writes to each place of `target` what `add(sums, plane, at)` makes of zeros.
template <class Config, class V>
__forceinline__ void write_sums(const auto& extent, const V& target, auto add) {
  const auto compute = [&](auto plane, auto at) {
    Vector<Compute<ElementOf<V>>, Config::channels> sums{};
    add(sums.parts, plane, at);
    return sums;
  };
  for_each_place<Config>(extent, compute, [&](auto plane, auto at, const auto& sums) {
    write_channels(target, plane, at.t, at.h, at.w, sums);
  });
}

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    max_pool_backward(auto extent, auto dx, auto dy, auto indices) {
  using Index = typename decltype(dx)::Index;
  const Windows<Config, Index> windows(dx, dy);
  write_sums<Config>(extent, dx, [&](auto& sums, auto plane, auto at) {
    windows.for_each_output(at, [&](Index t, Index h, Index w, bool exists) {
      const auto places = read_channels<Config::channels, Index>(indices, plane, t, h, w, exists);
      const auto grads = read_channels<Config::channels>(dy, plane, t, h, w, exists);
#pragma unroll
      for (int k = 0; k < Config::channels; ++k) {
        if (places[k] == at.number) sums[k] += grads[k];
      }
    });
  });
}

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    average_pool(auto extent, auto y, auto x, Compute<ElementOf<decltype(y)>> divisor,
                 decltype(divisor) power) {
  using Index = typename decltype(x)::Index;
  const Windows<Config, Index> windows(x, y);
  write_sums<Config>(extent, y, [&](auto& sums, auto plane, auto at) {
    windows.for_each_input(at, [&](Index t, Index h, Index w, bool exists) {
      const auto values = read_channels<Config::channels>(x, plane, t, h, w, exists);
#pragma unroll
      for (int k = 0; k < Config::channels; ++k)
        sums[k] += !Config::has_power ? values[k]
                   : exists           ? op::pow_by_number(values[k], power)
                                      : 0;
    });
#pragma unroll
    for (auto& sum : sums) {
      sum /= windows.divisor(at.t, at.h, at.w, divisor);
      if constexpr (Config::has_power) sum = op::pow_by_number(sum, 1 / power);
    }
  });
}

/// Only an Lp pool needs `x` and `y`. A window whose norm is 0 gives no gradient.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    average_pool_backward(auto extent, auto dx, auto dy, [[maybe_unused]] auto x,
                          [[maybe_unused]] auto y, Compute<ElementOf<decltype(dx)>> divisor,
                          [[maybe_unused]] decltype(divisor) power) {
  using Index = typename decltype(dx)::Index;
  constexpr int channels = Config::channels;
  const Windows<Config, Index> windows(dx, dy);
  write_sums<Config>(extent, dx, [&](auto& sums, auto plane, auto at) {
    windows.for_each_output(at, [&](Index t, Index h, Index w, bool exists) {
      auto grads = read_channels<channels>(dy, plane, t, h, w, exists);
      if constexpr (Config::has_power) {
        const auto own = read_channels<channels>(x, plane, at.t, at.h, at.w);
        const auto norms = read_channels<channels>(y, plane, t, h, w, exists);
#pragma unroll
        for (int k = 0; k < channels; ++k)
          grads.parts[k] *= norms[k] == 0 ? 0 : op::pow_by_number(own[k] / norms[k], power - 1);
      }
      const auto share = exists ? 1 / windows.divisor(t, h, w, divisor) : 0;
#pragma unroll
      for (int k = 0; k < channels; ++k) sums[k] += grads[k] * share;
    });
  });
}

}  // namespace tiletune::pool

// group_norm of a channels-last tensor. A slab is all the pixels of one sample, in `Config::slab`
// channels that are whole groups, and `Config::blocks` blocks share it. Either one launch
// summarises the slabs and the next resumes from those summaries, or in the stage `together` the
// blocks are a cluster, and hold their slab in shared memory.
//
// Images are (sample, pixel, channel). A group has `Config::group` channels.
#pragma once

#include "lines/moments.cuh"
#include "lines/optional.cuh"
#include "lines/stage_abi.cuh"
#include "tile/cluster.cuh"

namespace tiletune::groups {

/// A thread has one vector of the slab's channels, in each of many pixels. Only that thread reads
/// them again from shared memory, so they need no barrier.
template <class Config, class Element, int Inputs>
class Slab {
 public:
  using T = Compute<Element>;
  static constexpr int vec = 16 / sizeof(Element);
  using Packed = Vector<Element, vec>;
  /// A pixel's vector from each input.
  using Held = Packed[Inputs];

  __forceinline__ Slab(const auto& x, const auto& workspace)
      : pixels_(lane_id() < lanes ? static_cast<int>(x.size(1)) : 0), workspace_(workspace.data) {
    const unsigned job = blockIdx.x / Config::blocks;
    const auto slabs = static_cast<unsigned>(x.size(2) / Config::slab);
    sample_ = static_cast<int>(job / slabs);
    first_channel_ = static_cast<int>(job % slabs) * Config::slab;
  }

  /// Calls `visit(held, is_first)` for each of this thread's pixels of the inputs.
  __forceinline__ void read(auto visit, const auto&... inputs) const {
    const auto keep = [&](const Held& held, int n) {
#pragma unroll
      for (int i = 0; is_held && i < Inputs; ++i) held[i].template store<16>(slot(n, i));
      visit(held, n == 0);
    };
    if constexpr (Config::stage != lines::resuming) for_each_pixel<false>(keep, inputs...);
  }

  /// Stores `result(held, k)` for element k of each of those pixels.
  __forceinline__ void write(const auto& output, auto result, const auto&... inputs) const {
    const auto finish = [&](const Held& held, int n) {
      Packed::generate([&](int k) { return result(held, k); }).template store<16>(at(output, n));
    };
    for_each_pixel<is_held>(finish, inputs...);
  }

  /// Sums what each thread has for its channels over all the pixels, and returns the slab's totals
  /// in shared memory. In the stage `summarizing`, they cover only this block's pixels.
  template <class Summary>
  __forceinline__ const Summary* total(const Summary (&own)[vec]) {
    const bool has_channel = thread_id() < Config::slab;
    const auto left_by = [&](unsigned block) -> Summary& {
      const int64 first = blockIdx.x - blockIdx.x % Config::blocks;
      return static_cast<Summary*>(workspace_)[(first + block) * Config::slab + thread_id()];
    };
    Summary whole{};
    if constexpr (Config::stage == lines::resuming) {
#pragma unroll
      for (int block = 0; has_channel && block < Config::blocks; ++block)
        whole = whole + left_by(block);
    } else if constexpr (is_held) {
      whole = cluster_.reduce(total_of_block(own), Plus{})(0, 0);
    } else {
      whole = total_of_block(own)(0, 0);
      if (has_channel) left_by(rank()) = whole;
    }
    Summary* const totals = shared<Summary, Config::slab, struct Totals>();
    if (has_channel) totals[thread_id()] = whole;
    __syncthreads();
    return totals;
  }

  /// Calls `find(place)` once for each of the slab's channels, and gives this thread the results
  /// for its own.
  template <class Result>
  __forceinline__ static void share(auto find, Result (&own)[vec]) {
    Result* const results = shared<Result, Config::slab, struct Results>();
    if (thread_id() < Config::slab) results[thread_id()] = find(thread_id());
    __syncthreads();
#pragma unroll
    for (int k = 0; k < vec; ++k) own[k] = results[place(k)];
  }

  /// The sum of `term(place)` over the group of the channel at `member`.
  __forceinline__ static auto sum_of_group(int member, auto term) {
    const int first = member - member % Config::group;
    auto sum = term(first);
    for (int other = first + 1; other < first + Config::group; ++other) sum = sum + term(other);
    return sum;
  }

  /// Where in the slab element k of this thread's vectors lies.
  __forceinline__ static int place(int k) { return lane_id() % across * vec + k; }
  __forceinline__ int channel(int place) const { return first_channel_ + place; }
  __forceinline__ int sample() const { return sample_; }
  /// Whether this block writes what has an element for each group or channel.
  __forceinline__ static bool leads() { return rank() == 0; }

 private:
  static constexpr bool is_held = Config::stage == lines::together;
  // A warp takes as many whole pixels as it has lanes for, and its other lanes are idle.
  static constexpr int across = Config::slab / vec;
  static constexpr int lanes = warp_size / across * across;
  static constexpr int warps = Config::threads / warp_size;

  __forceinline__ static int rank() { return static_cast<int>(blockIdx.x % Config::blocks); }

  /// This thread's `n`th pixel. The blocks take turns.
  __forceinline__ static int pixel(int n) {
    return ((n * Config::blocks + rank()) * warps + warp_id()) * (lanes / across) +
           lane_id() / across;
  }

  __forceinline__ auto* at(const auto& image, int n) const {
    return &image(sample_, pixel(n), channel(place(0)));
  }

  __forceinline__ static Element* slot(int n, int input) {
    return dynamic_shared<Element>() +
           (((n * Inputs + input) * warps + warp_id()) * lanes + lane_id()) * vec;
  }

  /// Calls `visit(held, n)` for each of this thread's pixels, with several loads in flight.
  template <bool FromSlots>
  __forceinline__ void for_each_pixel(auto visit, const auto&... inputs) const {
    constexpr int in_flight = FromSlots ? 1 : Config::loads / Inputs;
    const int batches = ceil_div(pixels_, in_flight * Config::blocks * warps * (lanes / across));
#pragma unroll 1
    for (int batch = 0; batch < batches; ++batch) {
      // A second launch goes backwards, since what the first read last is still in L2.
      const int first =
          in_flight * (Config::stage == lines::resuming ? batches - 1 - batch : batch);
      Held held[in_flight];
#pragma unroll
      for (int k = 0; k < in_flight; ++k) {
        const Element* const from[] = {at(inputs, first + k)...};
#pragma unroll
        for (int i = 0; i < Inputs && pixel(first + k) < pixels_; ++i)
          held[k][i] = Packed::template load<16>(FromSlots ? slot(first + k, i) : from[i]);
      }
#pragma unroll
      for (int k = 0; k < in_flight; ++k) {
        if (pixel(first + k) < pixels_) visit(held[k], first + k);
      }
    }
  }

  /// Thread n gets the total of the slab's nth channel.
  template <class Summary>
  __forceinline__ static auto total_of_block(const Summary (&own)[vec]) {
    Summary* const parts = shared<Summary, warps * Config::slab, struct Parts>();
#pragma unroll
    for (int k = 0; k < vec; ++k) {
      Summary sum = own[k];
#pragma unroll
      for (int step = across; step < lanes; step *= 2) {
        const Summary other = shuffle(sum, (lane_id() + step) % warp_size);
        if (lane_id() + step < lanes) sum = sum + other;
      }
      if (lane_id() < across) parts[warp_id() * Config::slab + place(k)] = sum;
    }
    __syncthreads();
    const auto of_channel = [&](int place) {
      Summary sum{};
      for (int warp = 0; warp < warps && place < Config::slab; ++warp)
        sum = sum + parts[warp * Config::slab + place];
      return sum;
    };
    return map(of_channel, coordinates<1, int>(Tile<Config, 1, Config::slab>::at(0, 0).cols()));
  }

  Cluster<is_held ? Config::blocks : 1> cluster_;
  int pixels_;  // An idle lane has none.
  void* workspace_;
  int sample_, first_channel_;
};

template <class Config>
__global__ void __launch_bounds__(Config::threads, Config::resident)
    group_norm(Input<3> auto x, Output<3> auto y, auto weights, auto biases, auto means, auto rstds,
               Compute<ElementOf<decltype(x)>> epsilon, Output<1> auto workspace) {
  using T = decltype(epsilon);
  using Own = Slab<Config, ElementOf<decltype(x)>, 1>;
  Own slab(x, workspace);

  // A thread sums about its first values, so its squares do not cancel where the mean is large.
  T count = 0, origins[Own::vec] = {}, sums[Own::vec] = {}, squares[Own::vec] = {};
  const auto add = [&](const auto& held, bool is_first) {
    count += 1;
#pragma unroll
    for (int k = 0; k < Own::vec; ++k) {
      const auto value = static_cast<T>(held[0][k]);
      if (is_first) origins[k] = value;
      sums[k] += value - origins[k];
      squares[k] += (value - origins[k]) * (value - origins[k]);
    }
  };
  slab.read(add, x);

  lines::Moments<T, true> own[Own::vec];
  const T share = 1 / maximum(count, T{1});
#pragma unroll
  for (int k = 0; k < Own::vec; ++k) {
    const T shift = sums[k] * share;
    own[k] = {count, origins[k] + shift, maximum(squares[k] - sums[k] * shift, T{0})};
  }
  const auto* const totals = slab.total(own);
  if constexpr (Config::stage == lines::summarizing) return;

  struct Coefficients {
    T mean, gain, bias;
  };
  const auto find_coefficients = [&](int place) {
    const auto whole = Own::sum_of_group(place, [&](int other) { return totals[other]; });
    const T rstd = rsqrt(whole.squares / whole.count + epsilon);
    const int channel = slab.channel(place);
    const auto keep = [&]<class V>(const V& statistics, T value) {
      if constexpr (lines::is_given<V>)
        statistics(slab.sample(), channel / Config::group) = static_cast<ElementOf<V>>(value);
    };
    if (Own::leads() && place % Config::group == 0) keep(means, whole.mean), keep(rstds, rstd);
    return Coefficients{whole.mean, rstd * lines::element_or<T>(weights, channel, 1),
                        lines::element_or<T>(biases, channel, -0.0f)};
  };
  Coefficients of[Own::vec];
  Own::share(find_coefficients, of);
  const auto result = [&](const auto& held, int k) {
    return (static_cast<T>(held[0][k]) - of[k].mean) * of[k].gain + of[k].bias;
  };
  slab.write(y, result, x);
}

/// For each channel of each sample, `stretches` gets the sum of the gradients times the normalised
/// inputs, and `drifts` their plain sum.
template <class Config>
__global__ void __launch_bounds__(Config::threads, Config::resident)
    group_norm_backward(Input<3> auto x, Output<3> auto dx, Input<3> auto dy, auto weights,
                        Input<2> auto means, Input<2> auto rstds, Output<2> auto stretches,
                        Output<2> auto drifts, Output<1> auto workspace) {
  using T = Compute<ElementOf<decltype(x)>>;
  using Own = Slab<Config, ElementOf<decltype(x)>, 2>;
  Own slab(x, workspace);
  const auto statistic = [&](const auto& view, int place) {
    return static_cast<T>(view(slab.sample(), slab.channel(place) / Config::group));
  };

  T mean[Own::vec];
#pragma unroll
  for (int k = 0; k < Own::vec; ++k) mean[k] = statistic(means, Own::place(k));
  Pair<T> own[Own::vec];
  const auto add = [&](const auto& held, bool) {
#pragma unroll
    for (int k = 0; k < Own::vec; ++k) {
      const auto grad = static_cast<T>(held[1][k]);
      own[k] = own[k] + pair(grad * (static_cast<T>(held[0][k]) - mean[k]), grad);
    }
  };
  slab.read(add, x, dy);
  const auto* const totals = slab.total(own);
  if constexpr (Config::stage == lines::summarizing) return;

  struct Coefficients {
    T gain, slope, shift;
  };
  const auto find_coefficients = [&](int place) {
    const auto weight = [&](int at) { return lines::element_or<T>(weights, slab.channel(at), 1); };
    const T rstd = statistic(rstds, place);
    if (Own::leads()) {
      stretches(slab.sample(), slab.channel(place)) = totals[place].first * rstd;
      drifts(slab.sample(), slab.channel(place)) = totals[place].second;
    }
    const auto [stretch, drift] = Own::sum_of_group(place, [&](int other) {
      return pair(totals[other].first * weight(other), totals[other].second * weight(other));
    });
    const T pull = -rstd / (static_cast<T>(x.size(1)) * Config::group);
    return Coefficients{rstd * weight(place), pull * rstd * (rstd * stretch), pull * drift};
  };
  Coefficients of[Own::vec];
  Own::share(find_coefficients, of);
  const auto result = [&](const auto& held, int k) {
    return static_cast<T>(held[1][k]) * of[k].gain +
           (static_cast<T>(held[0][k]) - mean[k]) * of[k].slope + of[k].shift;
  };
  slab.write(dx, result, x, dy);
}

}  // namespace tiletune::groups

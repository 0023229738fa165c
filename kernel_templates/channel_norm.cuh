// The norms whose weight and bias have an element for each line: batch_norm and instance_norm.
#pragma once

#include "lines/lines.cuh"
#include "lines/moments.cuh"
#include "lines/optional.cuh"

namespace tiletune::lines {

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    channel_norm(auto x, auto y, auto weights, auto biases, auto means, auto variances, auto rstds,
                 ElementOf<decltype(means)> epsilon, Output<1> auto workspace) {
  using T = decltype(epsilon);
  Lines<Config> lines(x, workspace);
  const auto weight = fetch_or(weights, lines.edge(), 1);
  const auto bias = fetch_or(biases, lines.edge(), -0.0f);
  const auto summarize = [&](auto tile, const auto& values) {
    return moments_in_thread<Config::axis>(values, inside(x, tile));
  };
  const auto write = [&](auto tile, const auto& values, const auto& whole) {
    const auto variance = squares_of(whole) * (1 / static_cast<T>(lines.length()));
    const auto rstd = rsqrt(variance + epsilon);
    if (lines.starts_lines(tile)) {
      store(means, lines.edge(), means_of(whole));
      store(variances, lines.edge(), variance);
      store(rstds, lines.edge(), rstd);
    }
    store(y, tile,
          (values - means_of(whole)) * (rstd * weight.template values<T>()) +
              bias.template values<T>());
  };
  lines.map_by_threads(
      Moments<T, true>{}, Plus{}, [&](auto tile) { return load<T>(x, tile); }, summarize, write);
}

/// Reads a tile's normalised inputs and incoming gradients.
template <class T>
__forceinline__ auto normal_and_gradient(const auto& x, const auto& dy, const auto& mean,
                                         const auto& rstd, auto tile) {
  const auto inputs = fetch(x, tile);
  const auto grads = fetch(dy, tile);
  return pair((inputs.template values<T>() - mean) * rstd, grads.template values<T>());
}

/// Without `follows_input`, the mean and the scale were constants.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    channel_norm_backward(auto x, auto dy, auto dx, auto weights, auto means, auto rstds,
                          auto dweights, auto dbiases, bool follows_input,
                          Output<1> auto workspace) {
  using T = ElementOf<decltype(means)>;
  Lines<Config> lines(x, workspace);
  const auto mean = load(means, lines.edge());
  const auto rstd = load(rstds, lines.edge());
  const auto gain = rstd * fetch_or(weights, lines.edge(), 1).template values<T>();
  const auto read = [&](auto tile) { return normal_and_gradient<T>(x, dy, mean, rstd, tile); };
  const auto summarize = [](auto, const auto& values) {
    return reduce_in_thread<Config::axis>(zip(values.second, values.second * values.first), Plus{},
                                          {});
  };
  const auto write = [&](auto tile, const auto& values, const auto& whole) {
    const auto [drift, stretch] = unzip(whole);
    if (lines.starts_lines(tile)) {
      store_if_given(dweights, lines.edge(), stretch);
      store_if_given(dbiases, lines.edge(), drift);
    }
    const T share = 1 / static_cast<T>(lines.length());
    const auto& [normal, grad] = values;
    store(dx, tile,
          (follows_input ? grad - drift * share - normal * (stretch * share) : grad) * gain);
  };
  lines.map_by_threads(Pair<T>{}, Plus{}, read, summarize, write);
}

/// For each line, the sum of the gradients times the normalised inputs, and their plain sum.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    channel_sums(auto x, auto dy, auto means, auto rstds, auto stretches, auto drifts,
                 Output<1> auto workspace) {
  using T = ElementOf<decltype(means)>;
  Lines<Config> lines(x, workspace);
  const auto mean = load(means, lines.edge());
  const auto rstd = load(rstds, lines.edge());
  const auto read = [&](auto tile) {
    const auto [normal, grad] = normal_and_gradient<T>(x, dy, mean, rstd, tile);
    return zip(grad * normal, grad);
  };
  lines.reduce(Pair<T>{}, Plus{}, read, [&](auto edge, const auto& totals) {
    store_if_given(stretches, edge, unzip(totals).first);
    store_if_given(drifts, edge, unzip(totals).second);
  });
}

}  // namespace tiletune::lines

// layer_norm, which is centred, and rms_norm, which is not; and their backward passes.
#pragma once

#include "lines/lines.cuh"
#include "lines/moments.cuh"
#include "lines/optional.cuh"
#include "lines/pair.cuh"

namespace tiletune::lines {

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    norm(auto x, auto weight, auto bias, auto y, auto means, auto rstds,
         Compute<ElementOf<decltype(y)>> epsilon, Output<1> auto workspace) {
  using T = Compute<ElementOf<decltype(y)>>;
  Lines<Config> lines(x, workspace);
  const T per_element = 1 / static_cast<T>(lines.length());

  const auto read = [&](auto tile) { return load<T>(x, tile); };
  const auto summarize = [&](auto tile, const auto& v) {
    if constexpr (Config::is_centred) {
      return moments_of<Config::axis>(v, inside(x, tile), lines.count(tile));
    } else {
      return sum<Config::axis>(v * v);
    }
  };
  const auto write = [&](auto tile, auto v, const auto& whole) {
    const auto rstd_of = [&](const auto& squares) {
      return rsqrt(squares * per_element + epsilon);
    };
    auto rstd = full(lines.edge(), T{});
    if constexpr (Config::is_centred) {
      const auto mean = means_of(whole);
      if (lines.starts_lines(tile)) store_if_given(means, lines.edge(), mean);
      rstd = rstd_of(squares_of(whole));
      v -= mean;
    } else {
      rstd = rstd_of(whole);
    }
    if (lines.starts_lines(tile)) store_if_given(rstds, lines.edge(), rstd);
    const auto weights = fetch_or(weight, tile, 1);
    const auto biases = fetch_or(bias, tile, -0.0f);
    store(y, tile, v * rstd * weights.template values<T>() + biases.template values<T>());
  };
  lines.map(Conditional<Config::is_centred != 0, Moments<T>, T>{}, Plus{}, read, summarize, write);
}

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    norm_backward(auto x, auto dy, auto weight, auto means, auto rstds, auto dx,
                  Output<1> auto workspace) {
  using T = ElementOf<decltype(rstds)>;
  Lines<Config> lines(x, workspace);
  const auto mean = fetch_or(means, lines.edge(), 0).template values<T>();
  const auto rstd = load(rstds, lines.edge());

  const auto read = [&](auto tile) {
    const auto inputs = fetch(x, tile);
    const auto grad_outputs = fetch(dy, tile);
    const auto weights = fetch_or(weight, tile, 1);
    return pair((inputs.template values<T>() - mean) * rstd,
                grad_outputs.template values<T>() * weights.template values<T>());
  };
  const auto summarize = [](auto, const auto& values) {
    const auto& [normal, grad_normal] = values;
    return reduce<Config::axis>(zip(grad_normal, grad_normal * normal), Plus{}, {});
  };
  const auto write = [&](auto tile, const auto& values, const auto& whole) {
    const auto& [normal, grad_normal] = values;
    const auto [drift, stretch] = unzip(whole);
    const T per_element = 1 / static_cast<T>(lines.length());
    auto slope = grad_normal - normal * (stretch * per_element);
    if constexpr (is_given<decltype(means)>) slope -= drift * per_element;
    store(dx, tile, slope * rstd);
  };
  lines.map(Pair<T>{}, Plus{}, read, summarize, write);
}

/// Its lines run the other way: each is the elements that share a weight.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    norm_weights_backward(auto x, auto dy, auto means, auto rstds, auto dweight, auto dbias,
                          Output<1> auto workspace) {
  using T = ElementOf<decltype(rstds)>;
  const auto read = [&](auto tile) {
    const auto inputs = fetch(x, tile);
    const auto grad_outputs = fetch(dy, tile);
    const auto scales = fetch(rstds, tile);
    const auto centres = fetch_or(means, tile, 0);
    const auto grad_output = grad_outputs.template values<T>();
    return zip(grad_output *
                   ((inputs.template values<T>() - centres.template values<T>()) * scales.values()),
               grad_output);
  };
  Lines<Config>(x, workspace).reduce(Pair<T>{}, Plus{}, read, [&](auto edge, const auto& totals) {
    store_if_given(dweight, edge, unzip(totals).first);
    store_if_given(dbias, edge, unzip(totals).second);
  });
}

}  // namespace tiletune::lines

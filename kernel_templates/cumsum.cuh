#pragma once

#include "lines.cuh"

namespace tiletune::lines {

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    cumsum(auto x, auto y, Output<1> auto partials, int parts) {
  using T = Total<decltype(y)>;
  using Result = ElementOf<decltype(y)>;
  Lines<Config> lines(x, partials, parts);
  const auto read = [&](auto tile) { return converted<Result, T>(fetch(x, tile)); };

  if constexpr (Config::held) {
    const auto tile = lines.tile(lines.first());
    const auto own = scan<Config::axis>(read(tile), Plus{}, 0);
    lines.join_earlier(
        T{}, Plus{}, [&] { return own.totals; },
        [&](const auto& before) { store(y, tile, map(Plus{}, before, own.values)); });
  } else {
    const auto walk = [&](auto before) {
      auto next = fetch(x, lines.tile(lines.first()));
#pragma unroll 1
      for (int n = lines.first(); n < lines.end(); ++n) {
        const auto values = converted<Result, T>(next);
        if (n + 1 < lines.end()) next = fetch(x, lines.tile(n + 1));
        const auto own = scan<Config::axis>(values, Plus{}, 0);
        store(y, lines.tile(n), map(Plus{}, before, own.values));
        before = map(Plus{}, before, own.totals);
      }
    };
    lines.join_earlier(T{}, Plus{}, [&] { return lines.accumulate(T{}, Plus{}, read); }, walk);
  }
}

}  // namespace tiletune::lines

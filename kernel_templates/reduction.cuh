// sum, mean, amax, amin, argmax, argmin, max and min. `y` has an element for each line of `x`.
#pragma once

#include "lines/element_types.cuh"
#include "lines/lines.cuh"

namespace tiletune::lines {

template <class Config>
__global__ void __launch_bounds__(Config::threads) sums(auto x, auto y, Output<1> auto workspace) {
  using T = Total<decltype(y)>;
  using Result = ElementOf<decltype(y)>;
  Lines<Config> lines(x, workspace);
  lines.reduce(
      T{}, Plus{}, [&](auto tile) { return converted<Result, T>(fetch(x, tile)); },
      [&](auto edge, auto totals) {
        if constexpr (Config::is_mean) totals /= static_cast<T>(lines.length());
        store(y, edge, totals);
      });
}

template <class Config>
using Best = Conditional<Config::is_max != 0, Maximum, Minimum>;

/// What loses to every `T`.
template <class Config, class T>
inline constexpr T loser = Config::is_max ? lowest<T>() : highest<T>();

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    extremes(auto x, auto y, Output<1> auto workspace) {
  constexpr auto fill = loser<Config, Compute<ElementOf<decltype(x)>>>;
  Lines<Config>(x, workspace)
      .reduce(
          fill, Best<Config>{}, [&](auto tile) { return load(x, tile, +fill); },
          [&](auto edge, const auto& best) { store(y, edge, best); });
}

/// Places are unsigned, so that those before a line's start lose ties as those past its end do.
template <class T, class Place>
struct Placed {
  T value;
  Place place;
};

/// NaN wins, and of equals the first. With `Config::gives_values`, `extremes` gets those.
template <class Config>
__global__ void __launch_bounds__(Config::threads)
    places_of_extremes(auto x, auto y, auto extremes, Output<1> auto workspace) {
  using T = Compute<ElementOf<decltype(x)>>;
  using Place = Wrapping<typename decltype(x)::Index>;
  using Entry = Placed<T, Place>;
  constexpr T fill = loser<Config, T>;

  // A thread finds its best value and then where that is, in half the instructions of `better`.
  const auto read = [&](auto tile) {
    const auto values = load(x, tile, +fill);
    const auto best = reduce_in_thread<Config::axis>(values, Best<Config>{}, fill);
    const auto places =
        map([](T value, T goal,
               Place place) { return value == goal || value != value ? place : highest<Place>(); },
            values, best, coordinates<Config::axis, Place>(tile));
    return map([](T value, Place place) { return Entry{value, place}; }, best,
               reduce_in_thread<Config::axis>(places, Minimum{}, highest<Place>()));
  };
  const auto better = [](Entry a, Entry b) {
    const Entry early = a.place < b.place ? a : b;
    const Entry late = a.place < b.place ? b : a;
    const bool holds = Config::is_max ? early.value >= late.value : early.value <= late.value;
    return holds || early.value != early.value ? early : late;
  };
  Lines<Config>(x, workspace)
      .reduce(Entry{fill, highest<Place>()}, better, read, [&](auto edge, const auto& best) {
        store(y, edge, map([](Entry entry) { return entry.place; }, best));
        if constexpr (Config::gives_values)
          store(extremes, edge, map([](Entry entry) { return entry.value; }, best));
      });
}

}  // namespace tiletune::lines

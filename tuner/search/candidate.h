#pragma once

#include <cstdlib>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "tiletune/config.h"

namespace tiletune::detail {

/// An algorithm, and for each of its parameters the position of a value in that parameter's list.
struct Candidate {
  int algorithm = 0;
  std::vector<int> choices;

  auto operator<=>(const Candidate&) const = default;
};

inline Config config_of(const Candidate& candidate, std::span<const Parameter> space) {
  Config config;
  for (std::size_t i = 0; i < space.size(); ++i)
    config.set(space[i].name, space[i].values[candidate.choices[i]]);
  return config;
}

/// How far apart the candidates of different algorithms are.
inline constexpr int unrelated = std::numeric_limits<int>::max();

/// Steps along the lists of values.
inline int distance(const Candidate& a, const Candidate& b) {
  if (a.algorithm != b.algorithm) return unrelated;
  return std::transform_reduce(a.choices.begin(), a.choices.end(), b.choices.begin(), 0,
                               std::plus{}, [](int x, int y) { return std::abs(x - y); });
}

/// How many parameters differ.
inline int changes(const Candidate& a, const Candidate& b) {
  if (a.algorithm != b.algorithm) return unrelated;
  return std::transform_reduce(a.choices.begin(), a.choices.end(), b.choices.begin(), 0,
                               std::plus{}, [](int x, int y) { return x == y ? 0 : 1; });
}

}  // namespace tiletune::detail

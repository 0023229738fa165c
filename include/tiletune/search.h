// How the candidates to try are chosen. docs/search.md describes the strategies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tiletune/config.h"

namespace tiletune {

enum class Search : std::uint8_t {
  /// All of a small space, and in a larger one what a model of the times so far proposes.
  guided,
  exhaustive,
  random,
};

/// One problem, as a strategy of your own sees it. A candidate is named by its position.
struct Trials {
  struct Candidate {
    std::string algorithm;
    Config config;
  };

  /// Those that are valid for the problem.
  std::vector<Candidate> candidates;
  /// The default, which is always tried, and then other good guesses.
  std::vector<std::size_t> starts;
  /// Compiles candidates together, checks them and returns their microseconds, with infinity for
  /// each that is rejected. A second request costs nothing. Empty once the budget is spent.
  std::function<std::vector<double>(const std::vector<std::size_t>&)> time;
};

/// Times what candidates it likes. When it returns, the fastest wins and `trials` is of no more
/// use.
using Strategy = std::function<void(const Trials& trials)>;

}  // namespace tiletune

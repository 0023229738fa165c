// Which candidates to try, and in what order. Nothing here knows of a GPU.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace tiletune::detail {

/// An algorithm, and for each of its parameters the position of a value in that parameter's list.
struct Candidate {
  int algorithm = 0;
  std::vector<int> choices;

  bool operator==(const Candidate&) const = default;
};

/// Steps along the lists of values, between candidates of one algorithm.
int distance(const Candidate& a, const Candidate& b);

/// The times of the candidates at these positions, with infinity for each that fails, or nothing if
/// the budget has run out.
using Evaluate = std::function<std::optional<std::vector<double>>(std::span<const std::size_t>)>;

/// Spaces up to this size are searched exhaustively.
inline constexpr std::size_t exhaustive_limit = 64;

/// Evaluates at most `limit` candidates, in batches that can be compiled together, with the most
/// promising first. `starts` holds the default and then a good guess for each other algorithm.
void search(std::span<const Candidate> candidates, std::span<const std::size_t> starts,
            std::size_t limit, const Evaluate& evaluate);

}  // namespace tiletune::detail

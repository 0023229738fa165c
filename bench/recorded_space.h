#pragma once

#include <filesystem>
#include <vector>

#include "tuner/search/search.h"

namespace tiletune::bench {

/// A space of which every candidate has been timed.
struct RecordedSpace {
  /// From CSV. Throws, naming the line of a mistake.
  explicit RecordedSpace(const std::filesystem::path& path);

  Algorithm algorithm;
  std::vector<detail::Candidate> candidates;
  /// Infinity for a candidate that failed.
  std::vector<double> times;
};

}  // namespace tiletune::bench

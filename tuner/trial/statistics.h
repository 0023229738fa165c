#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace tiletune::detail {

inline double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values.at(std::lround(share * static_cast<double>(values.size() - 1)));
}

inline double median(const std::vector<double>& values) { return quantile(values, 0.5); }

}  // namespace tiletune::detail

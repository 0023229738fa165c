// What probably keeps a winner from being faster.
#pragma once

#include <string>
#include <vector>

#include "cache/records.h"
#include "tiletune/argument.h"
#include "tiletune/plan.h"

namespace tiletune::cli {

struct Evidence {
  std::vector<Argument> arguments{};
  Plan plan{};
  double microseconds = 0;
  /// 0 if it is not known.
  double copy_microseconds = 0;
  cache::Resources resources{};
  int sm_count = 1;
  std::string ptx{};
};

struct Limit {
  /// Such as "spills".
  std::string name;
  std::string explanation;
};

/// At least one, the likeliest first.
std::vector<Limit> likely_limits(const Evidence& evidence);

}  // namespace tiletune::cli

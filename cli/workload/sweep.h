#pragma once

#include <string>
#include <vector>

#include "cli/workload/field.h"

namespace tiletune::cli {

inline constexpr std::size_t max_cases = 10000;

/// The combinations that one entry of a workload file stands for.
class Sweep {
 public:
  /// Lists and ranges written in place in the inputs become variables too, whose names replace them
  /// in `entry`.
  Sweep(Json& entry, const std::string& place);

  /// A double, since it may be huge.
  double size() const;
  /// An object of every variable's value. The last variable changes fastest.
  Json point(std::size_t index) const;

 private:
  void hoist(Json& value, std::string name, const std::string& place);

  /// Each variable's list of values.
  Json variables_ = Json::object();
};

}  // namespace tiletune::cli

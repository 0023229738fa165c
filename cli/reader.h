#pragma once

#include <fmt/core.h>

#include "cli/workload.h"

namespace tiletune::cli {

/// Hands out a case's arguments, and then complains of any that nobody asked for.
class Reader {
 public:
  explicit Reader(const Case& workload_case)
      : case_(workload_case), unread_(workload_case.options) {}

  int integer(const std::string& name) { return mark(name).integer(name); }
  std::optional<Dims> integers(const std::string& name, int count = 1) {
    return mark(name).integers(name, count);
  }
  bool flag(const std::string& name, bool usually = false) {
    return number(name).value_or(usually).as<bool>();
  }
  std::optional<Scalar> number(const std::string& name) { return mark(name).number(name); }
  std::optional<DType> dtype(const std::string& name) { return mark(name).dtype(name); }
  std::string choice(const std::string& name, std::initializer_list<std::string_view> choices) {
    return mark(name).choice(name, choices);
  }

  void finish(std::size_t wanted, std::size_t numbers = 0) const {
    if (case_.inputs.size() + numbers != wanted) {
      throw Error(fmt::format("{} takes {} operands, and the case has {}", case_.op, wanted,
                              case_.inputs.size() + numbers));
    }
    if (!unread_.values.empty())
      throw Error(
          fmt::format("{} has no argument \"{}\"", case_.op, unread_.values.begin()->first));
  }

 private:
  const Options& mark(const std::string& name) {
    unread_.values.erase(name);
    return case_.options;
  }

  const Case& case_;
  Options unread_;
};

}  // namespace tiletune::cli

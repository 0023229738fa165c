#pragma once

#include <fmt/core.h>

#include "cache/records.h"
#include "cli/json.h"

namespace tiletune::cli {

inline void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

inline Json to_json(const cache::Entry& entry) {
  const auto& [key, winner] = entry;
  return {{"kernel", key.kernel},
          {"problem", key.problem},
          {"winner", winner.candidate},
          {"microseconds", winner.microseconds},
          {"default_microseconds", winner.default_microseconds},
          {"timer", winner.timer},
          {"gpu", key.gpu},
          {"architecture", key.architecture},
          {"compiler", key.compiler}};
}

/// Such as "  30.12 us  1.08x the default  threads=256 vec=4".
inline std::string summary(const cache::Winner& winner) {
  const bool has_gain = winner.default_microseconds > 0 && winner.microseconds > 0;
  const std::string gain =
      has_gain ? fmt::format("{:.2f}x", winner.default_microseconds / winner.microseconds) : "-";
  return fmt::format("{:10.2f} us  {:>6} the default  {}", winner.microseconds, gain,
                     winner.candidate);
}

}  // namespace tiletune::cli

#pragma once

#include <fmt/core.h>

#include "tiletune/error.h"

namespace tiletune::cli {

/// A mistake in the command or its files, as opposed to a failure of the work.
class Misuse : public Error {
 public:
  template <class... Values>
  explicit Misuse(fmt::format_string<Values...> format, Values&&... values)
      : Error(fmt::format(format, std::forward<Values>(values)...)) {}
};

}  // namespace tiletune::cli

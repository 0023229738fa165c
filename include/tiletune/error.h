#pragma once

#include <stdexcept>

namespace tiletune {

/// What tiletune throws. The message starts with the name of the operator or kernel.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tiletune

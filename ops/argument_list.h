#pragma once

#include <array>
#include <memory>
#include <span>

#include "tiletune/argument.h"

namespace tiletune::ops {

/// A call's arguments, on the stack. The caller sees to it that there are at most `max_arguments`.
class ArgumentList {
 public:
  ArgumentList() {}  // NOLINT(modernize-use-equals-default): the union would delete it

  /// With the arguments of one of `Argument`'s constructors.
  void add(const auto&... parts) { std::construct_at(&arguments_[count_++], parts...); }

  void remove_last() { --count_; }

  std::span<Argument> all() { return {arguments_.data(), count_}; }
  std::span<const Argument> all() const { return {arguments_.data(), count_}; }

 private:
  std::size_t count_ = 0;
  union {  // Left unconstructed: most calls use a tenth of it.
    std::array<Argument, max_arguments> arguments_;
  };
};

}  // namespace tiletune::ops

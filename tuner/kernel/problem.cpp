#include "tiletune/problem.h"

#include "tuner/arguments/layout.h"
#include "tuner/arguments/tensor_map.h"
#include "tuner/basics/errors.h"

namespace tiletune {

Problem::Problem(std::span<const Argument> arguments, Gpu gpu, bool deterministic)
    : arguments_(arguments.begin(), arguments.end()),
      gpu_(std::move(gpu)),
      deterministic_(deterministic) {}

int Problem::alignment(int argument) const {
  tensor(argument);  // It throws for a number.
  return detail::Layout(at(argument)).alignment;
}

bool Problem::can_map(int argument) const {
  return detail::can_map(tensor(argument)) && !at(argument).has_any_alignment;
}

std::int64_t Problem::value(int argument) const {
  if (at(argument).role != Argument::Role::keyed) {
    detail::fail("a rule reads the value of argument {}, which must then be passed with keyed()",
                 argument);
  }
  return at(argument).value.as<std::int64_t>();
}

const Argument& Problem::at(int argument) const {
  if (argument < 0 || argument >= argument_count()) {
    detail::fail("a rule reads argument {}, counting from 0, and the call has {}", argument,
                 argument_count());
  }
  return arguments_[argument];
}

const TensorView& Problem::tensor(int argument) const {
  if (!at(argument).is_tensor()) {
    detail::fail("a rule reads argument {} as a tensor, and it is a number", argument);
  }
  return at(argument).tensor;
}

}  // namespace tiletune

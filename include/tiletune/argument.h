// The arguments of a call, each marked with what the kernel does to it.
#pragma once

#include <cstdint>

#include "tiletune/tensor.h"

namespace tiletune {

inline constexpr int max_arguments = 32;

struct Argument {
  enum class Role : std::uint8_t { in, out, inout, constant, scalar, keyed };

  /// A plain number is a run-time value: changing it never causes tuning or compiling.
  template <Number T = int>
  Argument(T number = 0) : role(Role::scalar), value(number) {}
  Argument(Scalar number, Role as = Role::scalar) : role(as), value(number) {}
  // NOLINTNEXTLINE(modernize-pass-by-value): moving a view copies it
  Argument(Role as, const TensorView& view, const char* variable = nullptr)
      : role(as), tensor(view), symbol(variable) {}

  bool is_tensor() const { return role <= Role::constant; }
  bool is_written() const { return role == Role::out || role == Role::inout; }
  bool is_read() const { return is_tensor() && role != Role::out; }

  Role role;
  TensorView tensor;
  Scalar value;
  const char* symbol = nullptr;
  /// The kernel assumes no alignment of this tensor, so one winner and one binary serve them all.
  /// That suits a small tensor whose rows keep changing their length.
  bool has_any_alignment = false;
};

/// A tensor that the kernel only reads.
inline Argument in(const TensorView& tensor) { return {Argument::Role::in, tensor}; }

/// A tensor whose earlier contents do not matter.
inline Argument out(const TensorView& tensor) { return {Argument::Role::out, tensor}; }

/// A tensor that the kernel reads and writes. Tuning never applies the kernel to it.
inline Argument inout(const TensorView& tensor) { return {Argument::Role::inout, tensor}; }

/// A contiguous tensor that is copied to the `__constant__` variable `symbol` before each launch.
/// It is not passed as a parameter.
inline Argument constant(const char* symbol, const TensorView& tensor) {
  return {Argument::Role::constant, tensor, symbol};
}

/// An integer that the rules may read, with `Problem::value`. Each value is tuned apart.
inline Argument keyed(std::int64_t value) { return {Scalar(value), Argument::Role::keyed}; }

}  // namespace tiletune

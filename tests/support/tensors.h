// Tensors of any layout, and their elements on the host, for references written as plain loops.
#pragma once

#include <functional>
#include <vector>

#include "tests/support/fixture.h"

namespace tiletune::test {

/// Calls `visit` with each combination of coordinates, in row-major order.
void for_each_position(const Dims& sizes, const std::function<void(const Dims&)>& visit);

/// How far into row-major order a position is.
std::int64_t flat_index(const Dims& position, const Dims& sizes);

/// Seeded, from 0 to `limit` - 1.
std::vector<double> random_integers(std::int64_t count, std::int64_t limit, unsigned seed = 1);

enum class Strides : std::uint8_t {
  contiguous,
  /// The first dimension is the innermost.
  reversed,
  /// Every dimension is padded by one, and the first element is off a vector's boundary.
  padded,
  /// Memory runs backwards along every dimension.
  negative,
};

/// A tensor that owns its memory, with any strides. Values are in row-major order.
class Array : public TensorView {
 public:
  Array(const Dims& sizes, DType dtype, const std::vector<double>& values,
        Strides strides = Strides::contiguous);
  /// Full of 77.
  Array(const Dims& sizes, DType dtype, Strides strides = Strides::contiguous);

  void write(const std::vector<double>& values) const;
  void fill(double value = 77) const { write(std::vector(numel(), value)); }
  std::vector<double> read() const;

 private:
  std::vector<std::int64_t> offsets_;
  Tensor memory_;
};

}  // namespace tiletune::test

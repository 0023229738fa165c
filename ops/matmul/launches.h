// What comes before and after the multiplication in every plan of matmul.
#pragma once

#include "tiletune/kernel.h"

namespace tiletune::ops::multiplying {

struct Shape {
  explicit Shape(const Problem& p);

  std::int64_t tiles(const Config& c) const {
    return batches * ceil_div(rows, c["rows"]) * ceil_div(cols, c["cols"]);
  }

  const Gpu& gpu;
  int rank, element;
  std::int64_t rows, cols, depth, batches;
};

/// Whether a factor can be copied in 16-byte vectors, or by the copy engine.
bool is_aligned(const Problem& p, int side);

class Launches {
 public:
  Launches(const Config& c, const Problem& p);

  /// Into how many stretches the depth is split.
  std::int64_t parts() const { return parts_; }

  /// A factor itself, or else a copy of it that is aligned.
  Operand aligned(int side);
  /// What the multiplication writes: the output, or scratch for the parts.
  Operand output() const;

  /// `multiply` has its geometry, its first three operands and the constants of its own algorithm.
  Plan finish(Launch multiply);

 private:
  void add_epilogue_inputs(Launch& launch) const;

  const Config& c_;
  const Problem& p_;
  Shape shape_;
  std::int64_t steps_, parts_;
  Plan plan_;
};

}  // namespace tiletune::ops::multiplying

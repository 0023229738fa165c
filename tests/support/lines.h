// For the operators that work along lines: plain loops over those, and shapes that need each plan.
#pragma once

#include <set>

#include "tests/support/tensors.h"

namespace tiletune::test {

using Values = std::vector<double>;

/// For each line along `dims`, the places of its elements in row-major order.
std::vector<std::vector<std::int64_t>> lines_of(const Dims& sizes, const Dims& dims);

/// One result for each line.
Values reduce_lines(const Array& x, const Dims& dims,
                    const std::function<double(const Values&)>& function);

/// Each line replaced by what `function` makes of it, and of the same line of `other`.
Values map_lines(const Array& x, const Dims& dims,
                 const std::function<Values(const Values&, const Values&)>& function,
                 const Values& other = {});

Array random_array(const Dims& sizes, DType dtype, Strides strides = Strides::contiguous,
                   unsigned seed = 1);

struct Expected {
  const Array& output;
  Values values;
  /// Besides one rounding to the output's type.
  double relative = 0;
  double absolute = 0;
};

/// Returns the algorithms that ran.
std::set<std::string> expect_every_candidate(const std::function<void()>& call,
                                             const std::vector<Expected>& outputs);
void expect_default_plan(const std::function<void()>& call, const std::vector<Expected>& outputs);

/// A seeded problem of any rank and layout, small or with one long dimension.
struct RandomLines {
  explicit RandomLines(unsigned seed);

  Dims sizes;
  int dim;
  /// `dim` and perhaps others, in ascending order.
  Dims dims;
  DType float_type;
  Strides input;
  Strides output;
};

}  // namespace tiletune::test

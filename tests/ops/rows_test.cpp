// Expressions along rows, and dropout.

#include <cmath>
#include <numeric>

#include "tests/support/lines.h"
#include "tuner/dispatch/dispatch.h"
#include "tuner/kernel/definition.h"

namespace tiletune::test {
namespace {

using Rows = Untuned;

double mean_of(const Values& line) {
  return std::reduce(line.begin(), line.end()) / static_cast<double>(line.size());
}

double variance_of(const Values& line) {
  Values squares = line;
  for (const double mean = mean_of(line); double& x : squares) x = (x - mean) * (x - mean);
  return mean_of(squares);
}

/// It needs two rounds, and has a result of each shape.
std::set<std::string> expect_standardized(const Array& x) {
  const Array y(x.sizes(), x.dtype());
  const Array spread({x.size(0)}, x.dtype());
  const Values expected = map_lines(x, {1}, [](const Values& line, const Values&) {
    Values normal = line;
    const double scale = 1 / std::sqrt(variance_of(line));
    for (const double mean = mean_of(line); double& value : normal) value = (value - mean) * scale;
    return normal;
  });
  return expect_every_candidate(
      [&] { assign({y, spread}, std::tuple(row_layer_norm(x, 1, 0, 0), row_var(x, 0))); },
      {{y, expected, 1e-5, 1e-5}, {spread, reduce_lines(x, {1}, variance_of), 1e-5}});
}

TEST_F(Rows, EveryCandidateTakesTwoRoundsOfALongRow) {
  EXPECT_THAT(expect_standardized(random_array({2, 20001}, DType::float32)),
              ElementsAre("cluster", "split", "stream"));
}

TEST_F(Rows, EveryCandidateTakesRowsThatAreColumnsInMemory) {
  expect_standardized(random_array({5, 40}, DType::float32, Strides::reversed));
}

TEST_F(Rows, EveryCandidateDropsTheSameElements) {
  const Array x({20001}, DType::float16, Values(20001, 1));
  const Array y(x.sizes(), x.dtype());
  const auto drop = [&](int offset) { assign(y, dropout(x, 0.5, 42, offset)); };
  expect_default_plan([&] { drop(1); }, {});
  const Values other = y.read();
  drop(0);
  EXPECT_NE(y.read(), other);
  EXPECT_NEAR(mean_of(y.read()), 1, 0.035);  // Five standard deviations.
  EXPECT_THAT(expect_every_candidate([&] { drop(0); }, {{y, y.read()}}),
              testing::Contains("tiles"));
}

TEST_F(Rows, AreCheckedToAStepOfTheNarrowestTypeThatATotalReaches) {
  const Tensor x({3, 4}, DType::bfloat16);
  const Tensor y({3, 4});
  const auto tolerance_of = [&](const auto& expression) {
    std::optional<double> found;
    detail::intercept([&] { assign(y, expression); },
                      [&](const detail::Call& call) { found = call.definition.spec.tolerance; });
    return found;
  };
  EXPECT_EQ(tolerance_of(row_rms_norm(x, 1, 0) * y), 0x1p-6);
  EXPECT_EQ(tolerance_of(row_rms_norm(x * y, 1, 0)), std::nullopt);
}

TEST_F(Rows, FollowTheInputWhoseRowsRunAlongMemory) {
  const Tensor x({4, 4});
  const TensorView turned = x.as_strided({4, 4}, {1, 4});
  std::int64_t stride = 0;
  detail::intercept(
      [&] { assign(Tensor({4}), row_sum(turned * x)); },
      [&](const detail::Call& call) { stride = call.arguments[2].tensor.stride(-1); });
  EXPECT_EQ(stride, 1);
}

TEST_F(Rows, RefuseAnOutputOfNeitherShapeOrOneThatOverlaps) {
  const Tensor x({3, 4});
  EXPECT_THAT(error_of([&] { assign(Tensor({4}), row_sum(x)); }), HasSubstr("must have [3, 1]"));
  EXPECT_THAT(error_of([&] { assign(x.as_strided({3}, {4}), row_sum(x)); }), HasSubstr("overlaps"));
  EXPECT_THAT(error_of([&] { assign(Tensor({1}), row_sum<3>(x)); }),
              HasSubstr("last 3 dimensions"));
}

}  // namespace
}  // namespace tiletune::test

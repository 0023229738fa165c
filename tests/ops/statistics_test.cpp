// The median, the variance, and the norms over channels, which share the variance's moments.

#include <cmath>
#include <numeric>

#include "tests/support/lines.h"

namespace tiletune::test {
namespace {

using enum DType;

double centre_of(const Values& line) {
  return std::reduce(line.begin(), line.end()) / static_cast<double>(line.size());
}

double spread_of(const Values& line) {
  Values squares = line;
  for (const double centre = centre_of(line); double& x : squares) x = (x - centre) * (x - centre);
  return centre_of(squares);
}

Values normal_of(const Values& line, const Values& /*unused*/ = {}) {
  Values normal = line;
  const double rstd = 1 / std::sqrt(spread_of(line) + 1e-5);
  for (const double centre = centre_of(line); double& x : normal) x = (x - centre) * rstd;
  return normal;
}

Values norm_gradient_of(const Values& line, const Values& grads) {
  Values normal = normal_of(line);
  const double stretch = std::inner_product(grads.begin(), grads.end(), normal.begin(), 0.0) /
                         static_cast<double>(line.size());
  const double drift = centre_of(grads);
  const double rstd = 1 / std::sqrt(spread_of(line) + 1e-5);
  for (std::size_t i = 0; i < line.size(); ++i)
    normal[i] = (grads[i] - drift - normal[i] * stretch) * rstd;
  return normal;
}

double median_of(Values line) {
  std::ranges::sort(line);
  return line[(line.size() - 1) / 2];
}

using Statistics = Untuned;

TEST_F(Statistics, EveryCandidateFindsTheFirstPlaceOfTheMedian) {
  const Array x({3, 2500}, float16, random_integers(7500, 900));
  const Array values({3}, float16);
  const Array indices({3}, int64);
  const auto place_of = [](const Values& line) {
    return static_cast<double>(std::ranges::find(line, median_of(line)) - line.begin());
  };
  expect_every_candidate(
      [&] { median(x, 1, values, indices); },
      {{values, reduce_lines(x, {1}, median_of)}, {indices, reduce_lines(x, {1}, place_of)}});
}

TEST_F(Statistics, EveryCandidateKeepsAVarianceBesideALargeMean) {
  Values values = random_values(2 * 9001L);
  for (double& value : values) value += 1000;
  const Array x({2, 9001}, float32, values);
  const Array y({2}, float32);
  expect_every_candidate([&] { var(x, {1}, 0, y); }, {{y, reduce_lines(x, {1}, spread_of), 1e-4}});
}

void expect_batch_norm(const Dims& sizes, const Dims& dims) {
  const Array x = random_array(sizes, float32);
  const Array dy = random_array(sizes, float32, Strides::contiguous, 2);
  const Array y(sizes, float32);
  const Array mean({sizes[1]}, float32);
  const Array rstd({sizes[1]}, float32);
  expect_every_candidate([&] { batch_norm(x, {}, y, mean, rstd); },
                         {{y, map_lines(x, dims, normal_of), 1e-5, 1e-5},
                          {mean, reduce_lines(x, dims, centre_of), 1e-5, 1e-6}});
  batch_norm(x, {}, y, mean, rstd);  // Checking has erased the mean.
  expect_every_candidate([&] { batch_norm_backward(dy, x, {}, mean, rstd, true, {.input = y}); },
                         {{y, map_lines(x, dims, norm_gradient_of, dy.read()), 1e-5, 1e-5}});
}

TEST_F(Statistics, EveryCandidateOfBatchNormIsRightWithChannelsLast) {
  expect_batch_norm({700, 12}, {0});
}

TEST_F(Statistics, EveryCandidateOfBatchNormIsRightAcrossPlanes) {
  expect_batch_norm({9, 3, 196}, {0, 2});
}

TEST_F(Statistics, EveryCandidateOfBatchNormIsRightOnChannelsTooLongToHoldWell) {
  if (!on_gpu() && coverage() != Coverage::every_candidate) GTEST_SKIP() << "it is slow";
  expect_batch_norm({3, 2, 22004}, {0, 2});
}

TEST_F(Statistics, EveryCandidateOfGroupNormIsRightWithChannelsLast) {
  // 2 samples of 830 pixels, in 4 groups of 10 channels. A warp has lanes to spare.
  const Dims sizes{2, 830, 4, 10};
  const Dims dims{1, 3};
  Values values = random_values(2 * 830 * 40);
  for (double& value : values) value += 100;
  const Array x(sizes, float32, values);
  const Array dy = random_array(sizes, float32, Strides::contiguous, 2);
  const Array y(sizes, float32);
  const Array mean({2, 4}, float32);
  const Array rstd({2, 4}, float32);
  const auto image = [](const Array& a) { return a.as_strided({2, 40, 830}, {830 * 40, 1, 40}); };
  const auto forward = [&] { group_norm(image(x), 4, {}, {}, 1e-5, image(y), mean, rstd); };
  EXPECT_THAT(expect_every_candidate(forward, {{y, map_lines(x, dims, normal_of), 1e-5, 3e-5},
                                               {mean, reduce_lines(x, dims, centre_of), 1e-6}}),
              ElementsAre("slabs"));
  forward();
  expect_every_candidate(
      [&] { group_norm_backward(image(dy), image(x), {}, mean, rstd, {.input = image(y)}); },
      {{y, map_lines(x, dims, norm_gradient_of, dy.read()), 1e-5, 1e-5}});
}

}  // namespace
}  // namespace tiletune::test

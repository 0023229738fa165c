#include <cmath>
#include <numeric>

#include "tests/support/tensors.h"

namespace tiletune::test {
namespace {

using enum DType;

class MarginLoss : public Fresh {
 protected:
  struct Result {
    std::vector<double> loss, gradient;
  };

  /// For a seed of 1.
  static Result reference(const Array& input, const Array& target, Reduction reduction) {
    const std::vector<double> x = input.read();
    const std::vector<double> labels = target.read();
    const std::int64_t classes = input.size(-1);
    const double step =
        1.0 / static_cast<double>(reduction == Reduction::mean ? input.numel() : classes);
    Result result{{}, std::vector<double>(x.size())};
    for (std::int64_t row = 0; row < input.numel(); row += classes) {
      const auto first = labels.begin() + row;
      const std::vector<double> own(first, std::find(first, first + classes, -1));
      double& loss = result.loss.emplace_back();
      for (std::int64_t other = 0; other < classes; ++other) {
        if (std::ranges::count(own, other) > 0) continue;
        for (const double label : own) {
          const std::int64_t at = row + static_cast<std::int64_t>(label);
          if (const double z = (1 - x[at]) + x[row + other]; z > 0) {
            loss += z * step;
            result.gradient[at] -= step;
            result.gradient[row + other] += step;
          }
        }
      }
    }
    if (reduction != Reduction::none)
      result.loss = {std::reduce(result.loss.begin(), result.loss.end())};
    return result;
  }

  static void expect_every_candidate_right(DType dtype, const Dims& sizes, Reduction reduction,
                                           Strides strides = Strides::contiguous) {
    // In 64ths, so that no term's sign depends on rounding.
    std::vector<double> scores = random_values(sizes[0] * sizes[1]);
    for (double& score : scores) score = std::round(score * 64) / 64;
    const Array x(sizes, dtype, scores, strides);
    // Rows have 0, 1, 4, 9... labels, some repeated, and rubbish after the -1.
    std::vector<double> labels = random_integers(x.numel(), sizes[1]);
    for (std::int64_t row = 0; row < sizes[0]; ++row) {
      for (std::int64_t k = row * row % 70; k < sizes[1]; ++k)
        labels[row * sizes[1] + k] = k == row * row % 70 ? -1 : -5;
    }
    const Array target(sizes, int64, labels, strides);
    const Result expected = reference(x, target, reduction);

    const Array loss(reduction == Reduction::none ? Dims{sizes[0]} : Dims{}, dtype);
    const Array seeds(loss.sizes(), dtype, std::vector<double>(loss.numel(), 1));
    const Array gradient(sizes, dtype, strides);
    const double tolerance = half_step(dtype) + (dtype == float64 ? 1e-12 : 1e-6);
    for_each_candidate(
        [&] {
          loss.fill();
          gradient.fill();
          multilabel_margin_loss(x, target, reduction, loss);
          multilabel_margin_loss_backward(seeds, x, target, reduction, gradient);
        },
        [&](const std::string& candidate) {
          synchronize();
          EXPECT_TRUE(all_close(loss.read(), expected.loss, tolerance)) << candidate;
          EXPECT_TRUE(all_close(gradient.read(), expected.gradient, tolerance)) << candidate;
        },
        coverage());
  }

  static Result of_one_row(const std::vector<double>& scores, const std::vector<double>& labels) {
    const Array x({4}, float32, scores);
    const Array target({4}, int64, labels);
    const Array loss({}, float32);
    const Array gradient({4}, float32);
    multilabel_margin_loss(x, target, Reduction::mean, loss);
    multilabel_margin_loss_backward(Array({}, float32, {1.0}), x, target, Reduction::mean,
                                    gradient);
    return {loss.read(), gradient.read()};
  }
};

TEST_F(MarginLoss, EveryCandidateIsRightOnLongRows) {
  expect_every_candidate_right(float32, {9, 1100}, Reduction::none);
}

TEST_F(MarginLoss, EveryCandidateIsRightOnShortRows) {
  expect_every_candidate_right(bfloat16, {70, 24}, Reduction::mean);
  expect_every_candidate_right(float32, {8, 21}, Reduction::none);
}

TEST_F(MarginLoss, EveryCandidateIsRightOnStridedRows) {
  expect_every_candidate_right(float64, {11, 7}, Reduction::sum, Strides::reversed);
}

TEST_F(MarginLoss, ManyLabelsKeepTheirAccuracyAndTheirSpecialValues) {
  restart(Mode::default_plan);
  constexpr std::int64_t classes = 200;
  // Where two values go, and what they are. Classes 0 to 29 are the labels.
  const std::vector<std::pair<int, double>> rows{{0, 5000},       {0, NAN},      {0, INFINITY},
                                                 {0, -INFINITY},  {50, NAN},     {50, INFINITY},
                                                 {50, -INFINITY}, {50, 0x1p100}, {29, INFINITY}};
  std::vector<double> scores = random_values(std::ssize(rows) * classes);
  for (double& score : scores) score = 5000 + std::round(score * 64) / 64;
  std::vector<double> labels(scores.size(), -1);
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    std::fill_n(&scores[row * classes + rows[row].first], 2, rows[row].second);
    std::iota(&labels[row * classes], &labels[row * classes + 30], 0);
  }
  const Array x({std::ssize(rows), classes}, float32, scores);
  const Array target(x.sizes(), int64, labels);
  const Array loss({x.size(0)}, float32);
  multilabel_margin_loss(x, target, Reduction::none, loss);
  EXPECT_TRUE(all_close(loss.read(), reference(x, target, Reduction::none).loss, 1e-6));
}

TEST_F(MarginLoss, CountsLabelsAsPyTorchDoesOnCuda) {
  restart(Mode::default_plan);
  const std::vector x{.1, .2, .4, .8};
  const Result two = of_one_row(x, {3, 0, -1, 1});
  EXPECT_TRUE(all_close(two.loss, {0.85}, 1e-6));
  EXPECT_THAT(two.gradient, ElementsAre(-.5, .5, .5, -.5));
  const Result repeated = of_one_row(x, {3, 3, -1, 1});
  EXPECT_TRUE(all_close(repeated.loss, {0.65}, 1e-6));
  EXPECT_THAT(repeated.gradient, ElementsAre(.5, .5, .5, -1.5));
  EXPECT_THAT(of_one_row(x, {-1, 0, 0, 0}).loss, ElementsAre(0));
  EXPECT_THAT(of_one_row(x, {0, 1, 2, 3}).loss, ElementsAre(0));
  EXPECT_TRUE(all_close(of_one_row({.1, NAN, .4, .8}, {3, -1, 0, 0}).loss, {0.225}, 1e-6));

  // Too large for the saturating addition.
  EXPECT_TRUE(all_close(of_one_row({4e30, 0, 0, 0}, {3, -1, 0, 0}).loss, {1e30}, 1e-6));
  EXPECT_TRUE(all_close(of_one_row({0, 0, 0, -4e9}, {3, -1, 0, 0}).loss, {3e9}, 1e-6));
  EXPECT_THAT(of_one_row({0, 0, 0, -INFINITY}, {3, -1, 0, 0}).loss, ElementsAre(INFINITY));

  const Array loss({}, float32);
  multilabel_margin_loss(Array({4}, float32, x), Array({4}, int64, {3, 4, -1, 0}), Reduction::mean,
                         loss);
  EXPECT_EQ(
      error_of(synchronize),
      "multilabel_margin_loss: row 0 of target holds 4, and must hold -1 or a class from 0 to 3");
  EXPECT_TRUE(all_close(loss.read(), {0.325}, 1e-6));
}

TEST_F(MarginLoss, OfAnEmptyBatchIsZeroOrNan) {
  restart(Mode::default_plan);
  const Array loss({}, float32);
  multilabel_margin_loss(Tensor({0, 3}), Tensor({0, 3}, int64), Reduction::sum, loss);
  EXPECT_THAT(loss.read(), ElementsAre(0));
  multilabel_margin_loss(Tensor({0, 3}), Tensor({0, 3}, int64), Reduction::mean, loss);
  EXPECT_TRUE(std::isnan(loss.read()[0]));
}

TEST_F(MarginLoss, NamesWhatIsWrong) {
  const auto error = [](const TensorView& x, const TensorView& target) {
    return error_of([&] { multilabel_margin_loss(x, target, Reduction::sum, Tensor({})); });
  };
  EXPECT_EQ(error(Tensor({2, 3}), Tensor({2, 3}, int32)),
            "multilabel_margin_loss: target is int32[2, 3], and must be int64[2, 3]");
  EXPECT_THAT(error(Tensor({2, 0}), Tensor({2, 0}, int64)), HasSubstr("at least one class"));
  EXPECT_THAT(error(Tensor({1, 2, 3}), Tensor({1, 2, 3}, int64)), HasSubstr("a batch of rows"));
}

}  // namespace
}  // namespace tiletune::test

#include <cmath>

#include "ops/lines/arrangement.h"
#include "ops/losses/samples.h"
#include "tests/support/lines.h"

namespace tiletune::test {
namespace {

/// Random logits and classes with weights, of which the first sample is ignored.
struct LossCase {
  LossCase(std::int64_t rows, std::int64_t classes, DType dtype, double smoothing)
      : x(random_array({rows, classes}, dtype)),
        target({rows}, DType::int64, random_integers(rows, classes)),
        weight({classes}, DType::float32, random_integers(classes, 4, 2)),
        one({}, DType::float32, Values{1}),
        loss({}, DType::float32),
        of_lines({3, rows}, DType::float32),
        total({}, DType::float32),
        dx(x.sizes(), dtype),
        options{weight, static_cast<std::int64_t>(target.read()[0]), Reduction::sum, smoothing} {
    const Values logits = x.read();
    const Values weights = weight.read();
    for (const double* line = logits.data(); const double chosen : target.read()) {
      const double counts = static_cast<std::int64_t>(chosen) == options.ignore_index ? 0 : 1;
      const auto share = [&](int c) {
        return counts * weights[c] *
               (smoothing / static_cast<double>(classes) + (c == chosen ? 1 - smoothing : 0));
      };
      double sum = 0;
      double mass = 0;
      for (int c = 0; c < classes; ++c) {
        sum += std::exp(line[c]);
        mass += share(c);
      }
      double& own_loss = each_loss.emplace_back();
      for (int c = 0; c < classes; ++c) {
        own_loss += share(c) * (std::log(sum) - line[c]);
        dxs.push_back(mass * std::exp(line[c]) / sum - share(c));
      }
      expected += own_loss;
      line += classes;
    }
  }

  void expect_both_passes() const {
    const auto forwards = [&] { cross_entropy(x, target, options, loss, {of_lines, total}); };
    expect_every_candidate(forwards, {{loss, {expected}, 1e-5}});
    expect_every_candidate(
        [&] { cross_entropy_backward(one, x, target, options, {of_lines, total}, dx); },
        {{dx, dxs, 1e-5, 1e-7}});
  }

  /// As linear_cross_entropy treats its logits.
  void expect_gradient_in_place() const {
    const Array losses(target.sizes(), DType::float32);
    const Array counts(target.sizes(), DType::float32);
    const ops::Samples samples(ops::Checks("loss"), dx, target, options, true);
    const auto call = [&, logits = x.read()] {
      dx.write(logits);
      ops::losses_and_gradient(samples, dx, ops::lines::absent(), losses, counts, of_lines, {});
    };
    expect_every_candidate(call, {{losses, each_loss, 1e-5}, {dx, dxs, 1e-5, 1e-7}});
  }

  Array x, target, weight, one, loss, of_lines, total, dx;
  LossOptions options;
  double expected = 0;
  Values each_loss, dxs;
};

using CrossEntropy = Untuned;

TEST_F(CrossEntropy, EveryCandidateIsRightOnLongRowsOfOddLength) {
  LossCase(3, 20001, DType::bfloat16, 0).expect_both_passes();
}

TEST_F(CrossEntropy, EveryCandidateTurnsLogitsIntoTheirGradient) {
  LossCase(3, 70001, DType::bfloat16, 0).expect_gradient_in_place();
}

TEST_F(CrossEntropy, EveryCandidateSmoothsShortRows) {
  LossCase(9, 5, DType::float32, 0.2).expect_both_passes();
}

}  // namespace
}  // namespace tiletune::test

#include <cmath>
#include <numeric>

#include "tests/support/lines.h"

namespace tiletune::test {
namespace {

/// Random tensors for a norm over the last `rank` dimensions, and its results by plain loops.
struct NormCase {
  static constexpr double eps = 1e-5;

  NormCase(Array input, int rank, bool centred, Strides strides = Strides::contiguous)
      : is_centred(centred),
        x(std::move(input)),
        shape(std::span(x.sizes().end() - rank, rank)),
        batch(std::span(x.sizes().begin(), x.rank() - rank)),
        weight(random_array(shape, x.dtype(), Strides::contiguous, 2)),
        bias(random_array(shape, x.dtype(), strides, 3)),
        seed(random_array(x.sizes(), x.dtype(), strides, 4)),
        y(x.sizes(), x.dtype(), strides),
        mean(batch, std::max(x.dtype(), DType::float32)),
        rstd(batch, mean.dtype(), strides),
        dweight(shape, x.dtype()),
        dbias(shape, x.dtype(), strides) {
    const Values xs = x.read();
    const Values seeds = seed.read();
    const Values weights = weight.read();
    const Values biases = is_centred ? bias.read() : Values(weights.size());
    const std::size_t n = weights.size();
    const auto average = [n](auto term) {
      double sum = 0;
      for (std::size_t i = 0; i < n; ++i) sum += term(i);
      return sum / static_cast<double>(n);
    };
    dweights = dbiases = Values(n);
    for (std::size_t row = 0; row < xs.size(); row += n) {
      const double centre =
          means.emplace_back(is_centred ? average([&](auto i) { return xs[row + i]; }) : 0);
      const double scale = rstds.emplace_back(
          1 / std::sqrt(eps + average([&](auto i) { return std::pow(xs[row + i] - centre, 2); })));
      const auto normal = [&](std::size_t i) { return (xs[row + i] - centre) * scale; };
      const auto scaled = [&](std::size_t i) { return seeds[row + i] * weights[i]; };
      const double drift = is_centred ? average(scaled) : 0;
      const double stretch = average([&](auto i) { return scaled(i) * normal(i); });
      for (std::size_t i = 0; i < n; ++i) {
        ys.push_back(normal(i) * weights[i] + biases[i]);
        dxs.push_back(scale * (scaled(i) - drift - normal(i) * stretch));
        dweights[i] += seeds[row + i] * normal(i);
        dbiases[i] += seeds[row + i];
      }
    }
  }

  void forwards() const {
    if (is_centred) return layer_norm(x, shape, weight, bias, eps, y, mean, rstd);
    rms_norm(x, shape, weight, eps, y, rstd);
  }

  /// The input's gradient goes to `y`.
  void backwards(const NormGradients& gradients) const {
    mean.write(means);
    rstd.write(rstds);
    if (is_centred) return layer_norm_backward(seed, x, shape, weight, mean, rstd, gradients);
    rms_norm_backward(seed, x, shape, weight, rstd, gradients);
  }

  bool is_centred;
  Array x;
  Dims shape, batch;
  Array weight, bias, seed, y, mean, rstd, dweight, dbias;
  Values ys, means, rstds, dxs, dweights, dbiases;
};

using Norms = Untuned;

TEST_F(Norms, EveryCandidateKeepsTheVarianceAccurateBesideALargeMean) {
  constexpr int length = 9001;
  Values values = random_values(3 * length);
  for (double& value : values) value += 1e4;
  std::fill_n(values.begin(), length, 1234567.8);
  const NormCase c(Array({3, length}, DType::float32, values), 1, true);
  // The mean itself is rounded to float32, in steps of 0.001.
  EXPECT_THAT(expect_every_candidate(
                  [&] { c.forwards(); },
                  {{c.y, c.ys, 0, 1e-2}, {c.mean, c.means, 2e-7}, {c.rstd, c.rstds, 5e-5}}),
              ElementsAre("block", "cluster", "split", "stream"));
}

TEST_F(Norms, EveryCandidateIsRightOnShortRows) {
  const NormCase c(random_array({37, 96}, DType::bfloat16), 1, false);
  expect_every_candidate([&] { c.forwards(); }, {{c.y, c.ys, 1e-6}, {c.rstd, c.rstds, 1e-6}});
}

TEST_F(Norms, EveryCandidateGivesTheInputsGradient) {
  const NormCase c(random_array({2, 6000}, DType::float16), 1, true);
  expect_every_candidate([&] { c.backwards({.input = c.y}); }, {{c.y, c.dxs, 1e-6, 1e-6}});
}

TEST_F(Norms, EveryCandidateGivesTheWeightsGradients) {
  const NormCase c(random_array({700, 24}, DType::float32, Strides::reversed), 1, true);
  expect_every_candidate([&] { c.backwards({.weight = c.dweight, .bias = c.dbias}); },
                         {{c.dweight, c.dweights, 0, 5e-5}, {c.dbias, c.dbiases, 0, 5e-5}});
}

TEST_F(Norms, EveryCandidateGivesAllTheGradientsInOnePass) {
  std::set<std::string> algorithms;
  for (const Dims& sizes : {Dims{300, 24}, Dims{3, 4100}}) {
    const NormCase c(random_array(sizes, DType::float32), 1, true);
    algorithms.merge(expect_every_candidate([&] { c.backwards({c.y, c.dweight, c.dbias}); },
                                            {{c.y, c.dxs, 1e-6, 1e-6},
                                             {c.dweight, c.dweights, 0, 5e-5},
                                             {c.dbias, c.dbiases, 0, 5e-5}}));
  }
  EXPECT_THAT(algorithms, testing::IsSupersetOf({"walking_block", "walking_cluster", "split"}));
}

TEST_F(Norms, AgreeWithLoopsOnRandomLayoutsAndTypes) {
  for (unsigned seed = 0; seed < (on_gpu() ? 60 : 6); ++seed) {
    SCOPED_TRACE(seed);
    const RandomLines p(seed + 200);
    const NormCase c(random_array(p.sizes, p.float_type, p.input), p.sizes.size() - p.dim,
                     seed % 2 == 0, p.output);
    // A line whose elements nearly agree magnifies the rounding of its mean.
    const double gain = std::ranges::max(c.rstds);
    const double error = (p.float_type == DType::float64 ? 1e-14 : 3e-6) * std::max(gain, 1.0);
    expect_default_plan([&] { c.forwards(); }, {{c.y, c.ys, 0, error}, {c.rstd, c.rstds, error}});
    expect_default_plan([&] { c.backwards({c.y, c.dweight, c.dbias}); },
                        {{c.y, c.dxs, error, error},
                         {c.dweight, c.dweights, error, 10 * error},
                         {c.dbias, c.dbiases, error, 10 * error}});
  }
}

TEST_F(Norms, NeedNoWeightsAndTakeAnEmptyBatch) {
  const Array x({2}, DType::float32, {1, 3});
  expect_default_plan([&] { layer_norm(x, {2}, {}, {}, 0, x); }, {{x, {-1, 1}}});
  const Tensor none({0, 2});
  expect_default_plan([&] { rms_norm_backward(none, none, {2}, {}, Tensor({0}), {.weight = x}); },
                      {{x, {0, 0}}});
}

TEST_F(Norms, NameWhatIsWrong) {
  const Tensor x({4, 6});
  const Tensor y({4, 6});
  EXPECT_EQ(error_of([&] { layer_norm(x, {4}, {}, {}, 0, y); }),
            "layer_norm: normalized_shape is [4], and must be the last sizes of input, [4, 6]");
  EXPECT_EQ(error_of([&] { rms_norm(x, {6}, Tensor({4}), 0, y); }),
            "rms_norm: weight has sizes [4], and must have [6]");
  EXPECT_EQ(error_of([&] { rms_norm(x, {6}, y.as_strided({6}, {1}), 0, y); }),
            "rms_norm: output overlaps weight");
  EXPECT_EQ(error_of([&] { rms_norm(x, {6}, {}, 0, y, Tensor({6})); }),
            "rms_norm: rstd is float32[6], and must be float32[4]");
}

}  // namespace
}  // namespace tiletune::test

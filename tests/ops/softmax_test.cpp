#include <cmath>
#include <numeric>

#include "tests/support/lines.h"

namespace tiletune::test {
namespace {

class Softmax : public Untuned {
 protected:
  static Values logarithms(Values line, const Values&) {
    const double largest = std::ranges::max(line);
    double sum = 0;
    for (double& value : line) sum += std::exp(value -= largest);
    for (double& value : line) value -= std::log(sum);
    return line;
  }

  static Values shares(Values line, const Values&) {
    Values result = logarithms(std::move(line), {});
    for (double& value : result) value = std::exp(value);
    return result;
  }

  static Values slopes(const Values& y, Values seed) {
    const double total = std::inner_product(y.begin(), y.end(), seed.begin(), 0.0);
    for (std::size_t i = 0; i < y.size(); ++i) seed[i] = y[i] * (seed[i] - total);
    return seed;
  }

  static Values log_slopes(const Values& y, Values seed) {
    const double total = std::reduce(seed.begin(), seed.end());
    for (std::size_t i = 0; i < y.size(); ++i) seed[i] -= std::exp(y[i]) * total;
    return seed;
  }

  static auto expect_right(const Array& x, int dim) {
    const Array y(x.sizes(), x.dtype());
    return expect_every_candidate([&] { softmax(x, dim, y); },
                                  {{y, map_lines(x, {dim}, shares), 3e-6}});
  }
};

TEST_F(Softmax, EveryCandidateIsRightOnShortRows) {
  expect_right(random_array({257, 7}, DType::float32), 1);
  expect_right(random_array({65, 128}, DType::float16), 1);
  expect_right(random_array({9, 1001}, DType::bfloat16), 1);
}

TEST_F(Softmax, EveryCandidateIsRightOnLongOddRows) {
  EXPECT_THAT(expect_right(random_array({3, 16383}, DType::bfloat16), 1),
              ElementsAre("block", "cluster", "split", "stream"));
}

TEST_F(Softmax, EveryCandidateIsRightInPlaceOnRowsTooLongToHoldWell) {
  const Array x = random_array({3, 65601}, DType::float32);
  const Array y(x.sizes(), x.dtype());
  const Values values = x.read();
  const auto in_place = [&] {
    y.write(values);
    softmax(y, 1, y);
  };
  EXPECT_THAT(expect_every_candidate(in_place, {{y, map_lines(x, {1}, shares), 3e-6}}),
              testing::Contains("trail"));
}

TEST_F(Softmax, ByDefaultIsRightOnRowsJustPastAPowerOfTwo) {
  const Array x = random_array({2, 32769}, DType::float32);
  const Array y(x.sizes(), x.dtype());
  expect_default_plan([&] { softmax(x, 1, y); }, {{y, map_lines(x, {1}, shares), 3e-6}});
}

TEST_F(Softmax, EveryCandidateKeepsSubnormalsOnRowsThatFillTheirTiles) {
  Values values(2 * 8192, -90);
  values[5] = values[8192 + 8000] = 0;
  expect_right(Array({2, 8192}, DType::bfloat16, values), 1);
}

TEST_F(Softmax, EveryCandidateIsRightDownColumns) {
  EXPECT_THAT(expect_right(random_array({1100, 20}, DType::float32), 0),
              ElementsAre("block", "cluster", "split", "stream"));
}

TEST_F(Softmax, TreatsInfinitiesAndNanAsPyTorchDoes) {
  const double inf = INFINITY;
  const double nan = NAN;
  const Values ends{-inf, -inf, -inf, 1, inf, 2, 1, nan, 2, -inf, -inf, 5, -3.4e38, -3.4e38, -inf};
  const Values results{nan, nan, nan, nan, nan, nan, nan, nan, nan, 0, 0, 1, 0.5, 0.5, 0};
  constexpr int length = 8200;
  Values x(5 * length, -inf);
  Values expected;
  for (int row = 0; row < 5; ++row) {
    std::copy_n(&ends[3 * row], 3, &x[(row + 1) * length - 3]);
    expected.insert(expected.end(), length - 3, row < 3 ? nan : 0);
    expected.insert(expected.end(), &results[3 * row], &results[3 * row] + 3);
  }
  const Array input({5, length}, DType::float32, x);
  const Array y({5, length}, DType::float32);
  expect_every_candidate([&] { softmax(input, 1, y); }, {{y, expected}});
  for (double& value : expected) value = std::log(value);
  expect_default_plan([&] { log_softmax(input, 1, y); }, {{y, expected, 1e-6}});
}

TEST_F(Softmax, EveryCandidateOfTheBackwardPassIsRight) {
  const Array y({2, 9001}, DType::float32,
                map_lines(random_array({2, 9001}, DType::float32), {1}, shares));
  const Array seed = random_array(y.sizes(), y.dtype(), Strides::contiguous, 2);
  const Array dx(y.sizes(), y.dtype());
  expect_every_candidate([&] { softmax_backward(seed, y, 1, dx); },
                         {{dx, map_lines(y, {1}, slopes, seed.read()), 1e-6, 1e-9}});
}

TEST_F(Softmax, AgreesWithLoopsOnRandomLayoutsAndTypes) {
  for (unsigned seed = 0; seed < (on_gpu() ? 100 : 8); ++seed) {
    const RandomLines p(seed);
    const bool is_log = seed % 2 == 1;
    const double error = p.float_type == DType::float64 ? 1e-13 : 3e-6;
    const Array x = random_array(p.sizes, p.float_type, p.input);
    const Array y(p.sizes, p.float_type, p.output);
    const Values expected = map_lines(x, {p.dim}, is_log ? logarithms : shares);
    expect_default_plan([&] { (is_log ? log_softmax : softmax)(x, p.dim, y, {}); },
                        {{y, expected, error, is_log ? error : 0}});

    y.write(expected);
    const Array dx(p.sizes, p.float_type);
    expect_default_plan(
        [&] { (is_log ? log_softmax_backward : softmax_backward)(x, y, p.dim, dx, {}); },
        {{dx, map_lines(y, {p.dim}, is_log ? log_slopes : slopes, x.read()), error, 10 * error}});
  }
}

TEST_F(Softmax, ConvertsItsInputToTheOutputsTypeFirst) {
  const Array x({2}, DType::float32, {2048, 2049});
  const Array y({2}, DType::float16);
  expect_default_plan([&] { softmax(x, 0, y); }, {{y, {0.5, 0.5}}});
}

TEST_F(Softmax, TakesAnyRankAndEmptyTensorsAndWorksInPlace) {
  const Array scalar({}, DType::float32, {3});
  expect_default_plan([&] { softmax(scalar, 0, scalar); }, {{scalar, {1}}});
  const Array rows = random_array({2, 1, 300001}, DType::float32);
  expect_default_plan([&] { softmax(rows, -1, rows); },
                      {{rows, map_lines(rows, {2}, shares), 3e-6}});
  EXPECT_NO_THROW(softmax(Tensor({3, 0}), -1, Tensor({3, 0})));
}

TEST_F(Softmax, NamesWhatIsWrong) {
  const Tensor x({4, 6});
  EXPECT_EQ(error_of([&] { softmax(x, 2, x); }), "softmax: dim is 2, and must be from -2 to 1");
  EXPECT_EQ(error_of([&] { log_softmax(x, 0, Tensor({6, 4})); }),
            "log_softmax: output has sizes [6, 4], and must have [4, 6]");
  EXPECT_THAT(error_of([&] { softmax(Tensor({4, 6}, DType::int32), 0, x); }),
              HasSubstr("softmax: input is int32"));
  EXPECT_THAT(error_of([&] { softmax(x, 0, x.as_strided({4, 6}, {1, 4})); }),
              HasSubstr("partly overlaps input"));
}

}  // namespace
}  // namespace tiletune::test

#include <cmath>

#include "tests/support/fixture.h"

namespace tiletune::test {
namespace {

class Softmax : public Fresh {
 protected:
  static std::vector<double> reference(std::vector<double> values, std::int64_t cols) {
    for (auto row = values.begin(); row != values.end(); row += cols) {
      const std::span one(row, row + cols);
      const double largest = std::ranges::max(one);
      double sum = 0;
      for (double& value : one) sum += value = std::exp(value - largest);
      for (double& value : one) value /= sum;
    }
    return values;
  }

  static void expect_every_candidate_right(const Tensor& x, const std::vector<double>& expected) {
    const Tensor y(x.sizes(), x.dtype());
    for_each_candidate(
        [&] {
          y.write(std::vector<double>(y.numel(), 77));
          softmax(x, -1, y);
        },
        [&](const std::string& candidate) {
          EXPECT_TRUE(all_close(y.read<double>(), expected, half_step(x.dtype()) + 3e-6,
                                x.dtype() == DType::float16 ? 0x1p-25 : 0))
              << candidate << ", sizes " << to_string(x.sizes());
        },
        coverage());
  }

  static void expect_right_around_the_edges(DType dtype, std::initializer_list<Dims> shapes) {
    for (const Dims& sizes : shapes) {
      const Tensor x = tensor_of(sizes, dtype, random_values(sizes[0] * sizes[1]));
      expect_every_candidate_right(x, reference(x.read<double>(), sizes[1]));
    }
  }
};

TEST_F(Softmax, EveryCandidateIsRightInFloat32) {
  expect_right_around_the_edges(
      DType::float32, {{3, 1}, {257, 7}, {33, 32}, {9, 129}, {5, 1022}, {3, 4096}, {2, 32768}});
}

TEST_F(Softmax, EveryCandidateIsRightInFloat16) {
  expect_right_around_the_edges(DType::float16, {{65, 128}, {7, 1000}, {1, 4097}});
}

TEST_F(Softmax, EveryCandidateIsRightInBfloat16) {
  expect_right_around_the_edges(DType::bfloat16, {{31, 33}, {4, 2044}, {2, 16392}});
}

TEST_F(Softmax, TreatsInfinitiesAndNanAsPyTorchDoes) {
  const double inf = INFINITY;
  const double nan = NAN;
  const Tensor x = tensor_of({5, 3}, DType::float32,
                             std::vector<double>{-inf, -inf, -inf, 1, inf, 2, 1, nan, 2, -inf, -inf,
                                                 5, -3.4e38, -3.4e38, -inf});
  expect_every_candidate_right(x,
                               {nan, nan, nan, nan, nan, nan, nan, nan, nan, 0, 0, 1, 0.5, 0.5, 0});
}

TEST_F(Softmax, TakesAnyRankAndEmptyTensors) {
  restart(Mode::default_plan);
  const Tensor scalar = tensor_of({}, DType::float32, std::vector{3});
  softmax(scalar, 0, scalar);
  EXPECT_THAT(scalar.read<float>(), ElementsAre(1));

  const Tensor cube = tensor_of({2, 1, 2}, DType::float32, std::vector{5, 5, -1, -1});
  softmax(cube, 2, cube);
  EXPECT_THAT(cube.read<float>(), Each(0.5));

  EXPECT_NO_THROW(softmax(Tensor({3, 0}), -1, Tensor({3, 0})));
}

TEST_F(Softmax, NamesWhatItCannotDo) {
  const Tensor x({4, 6});
  EXPECT_EQ(error_of([&] { softmax(x, 2, x); }), "softmax: dim is 2, and must be from -2 to 1");
  EXPECT_THAT(error_of([&] { softmax(x, 0, x); }), HasSubstr("only the last dimension"));
  const Tensor integers({4}, DType::int32);
  EXPECT_THAT(error_of([&] { softmax(integers, 0, integers); }),
              HasSubstr("softmax: input is int32"));
  const Tensor wide({32769});
  EXPECT_THAT(error_of([&] { softmax(wide, 0, wide); }), HasSubstr("rows have 32769 elements"));
}

}  // namespace
}  // namespace tiletune::test

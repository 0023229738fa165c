#include <cmath>
#include <numeric>

#include "ops/shapes.h"
#include "tests/support/lines.h"

namespace tiletune::test {
namespace {

class Reductions : public Fresh {
 protected:
  static double total(const Values& line) { return std::reduce(line.begin(), line.end()); }
  static double average(const Values& line) {
    return total(line) / static_cast<double>(line.size());
  }

  template <int Sign>
  static double place_of_best(const Values& line) {
    const auto nan = std::ranges::find_if(line, [](double value) { return std::isnan(value); });
    const auto best = std::ranges::max_element(line, {}, [](double value) { return Sign * value; });
    return static_cast<double>((nan != line.end() ? nan : best) - line.begin());
  }

  template <int Sign>
  static double best(const Values& line) {
    return line[static_cast<std::size_t>(place_of_best<Sign>(line))];
  }

  static Dims kept(Dims sizes, const Dims& dims) {
    for (const std::int64_t dim : dims) sizes[static_cast<int>(dim)] = 1;
    return sizes;
  }

  static auto expect_exact_sums(const Array& x, const Dims& dims, DType dtype) {
    const Array y(kept(x.sizes(), dims), dtype);
    return expect_every_candidate([&] { sum(x, dims, y); }, {{y, reduce_lines(x, dims, total)}});
  }

  static Array whole_numbers(const Dims& sizes, DType dtype) {
    return {sizes, dtype, random_array(sizes, DType::int32).read()};
  }
};

TEST_F(Reductions, EveryCandidateSumsTheColumnsOfASmallMatrix) {
  Values matrix;
  for (std::int64_t i = 0, state = 1; i < 32 * 16; ++i) {
    state = state * 48271 % INT32_MAX;
    matrix.push_back(std::floor(4.0 * static_cast<double>(state - 1) / (INT32_MAX - 1)));
  }
  const Array x({32, 16}, DType::int32, matrix);
  const Array y({16}, DType::int64);
  expect_every_candidate([&] { sum(x, {0}, y); },
                         {{y, {45, 49, 48, 61, 45, 42, 48, 46, 49, 47, 46, 51, 45, 40, 46, 41}}});
}

TEST_F(Reductions, EveryCandidateSumsLongOddRows) {
  EXPECT_THAT(expect_exact_sums(whole_numbers({3, 20001}, DType::float16), {1}, DType::float32),
              ElementsAre("block", "split", "stream"));
}

TEST_F(Reductions, EveryCandidateSumsLongColumns) {
  EXPECT_THAT(expect_exact_sums(whole_numbers({1001, 72}, DType::int32), {0}, DType::int64),
              ElementsAre("block", "split", "stream"));
}

TEST_F(Reductions, EveryCandidateSumsColumnsThatFillTheirTiles) {
  expect_exact_sums(whole_numbers({4096, 16}, DType::float32), {0}, DType::float32);
}

TEST_F(Reductions, EveryCandidateSumsAroundADimensionThatIsKept) {
  expect_exact_sums(whole_numbers({30, 5, 7, 20}, DType::float32), {0, 2, 3}, DType::float32);
}

TEST_F(Reductions, EveryCandidateFindsTheFirstMaximumOrNan) {
  constexpr int length = 9001;
  Values values = random_integers(4 * length, 1000);
  std::fill_n(values.begin() + length, length, -INFINITY);
  values[3 * length - 1] = 1000;
  values[3 * length + 4000] = values[3 * length + 8500] = NAN;
  const Array x({4, length}, DType::float32, values);
  const Array y({4}, DType::int64);
  const Values places = reduce_lines(x, {1}, place_of_best<1>);
  EXPECT_THAT(places, ElementsAre(::testing::Lt(length), 0, length - 1, 4000));
  expect_every_candidate([&] { argmax(x, 1, y); }, {{y, places}});

  const Array extremes({4}, DType::float32);
  expect_default_plan([&] { amax(x, {1}, extremes); }, {{extremes, {999, -INFINITY, 1000, NAN}}});
}

TEST_F(Reductions, AgreeWithLoopsOnRandomLayoutsAndTypes) {
  for (unsigned seed = 0; seed < (on_gpu() ? 300 : 18); ++seed) {
    const RandomLines p(seed);
    const DType dtype = seed % 6 != 1 && seed % 5 < 2 ? static_cast<DType>(seed % 9) : p.float_type;
    const Array x = random_array(p.sizes, dtype, p.input);
    const Array totals(kept(p.sizes, p.dims), is_floating(dtype) ? dtype : DType::int64, p.output);
    const Array extremes(totals.sizes(), dtype, p.output);
    const Array places(ops::without(p.sizes, p.dim), DType::int64, p.output);
    const double error = !is_floating(dtype) ? 0 : dtype == DType::float64 ? 1e-12 : 1e-4;
    const auto expect = [&](auto call, const Array& y, const Dims& dims, auto loop,
                            double absolute = 0) {
      SCOPED_TRACE(seed);
      expect_default_plan([&] { call(y); }, {{y, reduce_lines(x, dims, loop), 0, absolute}});
    };
    if (seed % 6 == 0)
      expect([&](const Array& y) { sum(x, p.dims, y); }, totals, p.dims, total, error);
    if (seed % 6 == 1)
      expect([&](const Array& y) { mean(x, p.dims, y); }, totals, p.dims, average, error / 100);
    if (seed % 6 == 2)
      expect([&](const Array& y) { amax(x, p.dims, y); }, extremes, p.dims, best<1>);
    if (seed % 6 == 3)
      expect([&](const Array& y) { amin(x, p.dims, y); }, extremes, p.dims, best<-1>);
    if (seed % 6 == 4)
      expect([&](const Array& y) { argmax(x, p.dim, y); }, places, {p.dim}, place_of_best<1>);
    if (seed % 6 == 5)
      expect([&](const Array& y) { argmin(x, p.dim, y); }, places, {p.dim}, place_of_best<-1>);
  }
}

TEST_F(Reductions, SumInFloat32AfterConvertingToTheOutputsType) {
  const Array half({}, DType::float16);
  expect_default_plan([&] { sum(Array({3}, DType::float16, {6e4, 6e4, -6e4}), {}, half); },
                      {{half, {60000}}});
  const Array whole({}, DType::int8);
  expect_default_plan([&] { sum(Array({3}, DType::float32, {100.9, 100.9, -0.9}), {}, whole); },
                      {{whole, {-56}}});
}

TEST_F(Reductions, WithNoDimensionCountInRowMajorOrder) {
  const Array x({2, 3}, DType::float32, {1, 2, 9, 9, 5, 6}, Strides::reversed);
  const Array y({1, 1}, DType::int64);
  expect_default_plan([&] { argmax(x, std::nullopt, y); }, {{y, {2}}});
}

TEST_F(Reductions, OfNothingAreZeroOrNanOrAnError) {
  const Tensor x({2, 0});
  const Array y({2}, DType::float32);
  expect_default_plan([&] { sum(x, {1}, y); }, {{y, {0, 0}}});
  expect_default_plan([&] { mean(x, {1}, y); }, {{y, {NAN, NAN}}});
  EXPECT_EQ(error_of([&] { amax(x, {1}, y); }),
            "amax: input has sizes [2, 0], and dimension 1 has no element to choose");
  EXPECT_NO_THROW(amax(x, {0}, Tensor({0})));
}

TEST_F(Reductions, NameWhatIsWrong) {
  const Tensor x({4, 6});
  EXPECT_EQ(error_of([&] { sum(x, {1, -1}, Tensor({4})); }),
            "sum: dim is [1, -1], which names dimension 1 twice");
  EXPECT_EQ(error_of([&] { sum(x, {0}, Tensor({4})); }),
            "sum: output has sizes [4], and must have [6]");
  EXPECT_EQ(error_of([&] { sum(x, {0}, x.as_strided({6}, {1})); }), "sum: output overlaps input");
  EXPECT_THAT(error_of([&] { argmin(x, 0, Tensor({6})); }), HasSubstr("must be int64[6]"));
  EXPECT_THAT(error_of([&] { mean(x, {}, Tensor({}, DType::int32)); }),
              HasSubstr("floating-point"));
}

}  // namespace
}  // namespace tiletune::test

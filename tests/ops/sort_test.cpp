#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "ops/shapes.h"
#include "tests/support/tensors.h"

namespace tiletune::test {
namespace {

class Sorting : public Fresh {
 protected:
  using Values = std::vector<double>;
  using Names = std::set<std::string>;

  struct Expected {
    Values values, indices;
  };

  static Expected by_stable_sort(const Array& x, std::int64_t k, int dim, bool descending) {
    const Values all = x.read();
    const Dims sizes = ops::with(x.sizes(), dim, k);
    Expected expected;
    expected.values.resize(x.numel() / x.size(dim) * k);
    expected.indices = expected.values;
    for_each_position(ops::with(sizes, dim, 1), [&](const Dims& start) {
      Values line(x.size(dim));
      for (std::int64_t i = 0; i < std::ssize(line); ++i)
        line[i] = all[flat_index(ops::with(start, dim, i), x.sizes())];
      std::vector<int> order(line.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int i, int j) {
        const double a = line[descending ? j : i];
        const double b = line[descending ? i : j];
        return a < b || (std::isnan(b) && !std::isnan(a));
      });
      for (std::int64_t i = 0; i < k; ++i) {
        expected.values[flat_index(ops::with(start, dim, i), sizes)] = line[order[i]];
        expected.indices[flat_index(ops::with(start, dim, i), sizes)] = order[i];
      }
    });
    return expected;
  }

  /// Its rows are in turn random, sorted, reversed, all equal, and of a few awkward values.
  static Array every_distribution(std::int64_t rows, std::int64_t length, DType dtype) {
    const Values awkward = is_floating(dtype) ? Values{NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1}
                                              : Values{0, 1, 127};
    Values values =
        is_floating(dtype) ? random_values(rows * length) : random_integers(rows * length, 128);
    const Values choices = random_integers(length, std::ssize(awkward));
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::span line(&values[row * length], length);
      if (row % 5 == 1) std::ranges::sort(line);
      if (row % 5 == 2) std::ranges::sort(line, std::greater{});
      if (row % 5 == 3) std::ranges::fill(line, 3);
      if (row % 5 == 4)
        std::ranges::transform(choices, line.begin(),
                               [&](double i) { return awkward[std::lround(i)]; });
    }
    return {{rows, length}, dtype, values};
  }

  static void expect_identical(const Values& got, const Values& expected) {
    EXPECT_TRUE(all_close(got, expected, 0));
    EXPECT_TRUE(std::ranges::equal(got, expected, [](double a, double b) {
      return a != 0 || std::signbit(a) == std::signbit(b);
    }));
  }

  /// Returns the algorithms that ran.
  static Names expect_every_candidate(std::int64_t rows, std::int64_t length, std::int64_t k,
                                      DType dtype, bool descending) {
    const Array x = every_distribution(rows, length, dtype);
    const Array values({rows, k}, dtype);
    const Array indices({rows, k}, DType::int64);
    const Expected expected = by_stable_sort(x, k, 1, descending);
    Names algorithms;
    for_each_candidate(
        [&] {
          k == length ? sort(x, 1, descending, values, indices)
                      : topk(x, k, 1, descending, values, indices);
        },
        [&](const std::string& candidate) {
          SCOPED_TRACE(candidate);
          const std::string name = candidate.substr(candidate.find(' ') + 1);
          algorithms.insert(name.substr(0, name.find(' ')));
          expect_identical(values.read(), expected.values);
          expect_identical(indices.read(), expected.indices);
          values.fill();
          indices.fill();
        },
        coverage());
    return algorithms;
  }
};

TEST_F(Sorting, EveryCandidateSortsShortRows) {
  EXPECT_THAT(expect_every_candidate(11, 100, 100, DType::bfloat16, true), ElementsAre("network"));
}

TEST_F(Sorting, EveryCandidateSortsLongRows) {
  const std::int64_t length = on_gpu() ? 100003 : 4099;
  EXPECT_THAT(expect_every_candidate(5, length, length, DType::float32, false),
              ::testing::Contains("radix"));
}

TEST_F(Sorting, EveryCandidateSelectsAFewOfShortRows) {
  EXPECT_THAT(expect_every_candidate(11, 250, 3, DType::float16, false), ElementsAre("filter"));
}

TEST_F(Sorting, EveryCandidateSelectsFromLongRows) {
  // The last part has fewer than k.
  EXPECT_THAT(
      expect_every_candidate(5, (on_gpu() ? 1 << 19 : 1 << 13) + 7, 50, DType::float32, true),
      ElementsAre("filter", "radix_select"));
}

TEST_F(Sorting, AgreesWithStableSortOnRandomLayoutsAndTypes) {
  restart(Mode::default_plan);
  std::mt19937 random(1);
  for (int round = 0; round < (coverage() == Coverage::every_candidate ? 260 : 13); ++round) {
    const auto dtype = static_cast<DType>(round % 13);
    Dims sizes;
    while (sizes.size() <= round % 3) sizes.push_back(static_cast<std::int64_t>(1 + random() % 3));
    const int dim = static_cast<int>(random() % sizes.size());
    sizes[dim] = static_cast<std::int64_t>(1 + random() % (4U << random() % 12));
    const std::int64_t k =
        round % 2 == 0 ? sizes[dim]
                       : 1 + static_cast<std::int64_t>(random() % sizes[dim]) / (1 << random() % 5);
    const bool descending = random() % 2 == 0;
    SCOPED_TRACE(std::string(name_of(dtype)) + to_string(sizes) + to_string({dim, k}));

    Values data = random_integers(TensorView(nullptr, dtype, sizes).numel(), 256, round);
    const bool is_signed = name_of(dtype)[0] != 'u' && dtype != DType::boolean;
    for (double& value : data)
      value = std::ldexp(is_signed ? value - 128 : value,
                         is_floating(dtype) ? -3 : 8 * size_of(dtype) - 8);
    const Array x(sizes, dtype, data, static_cast<Strides>(random() % 4));
    const Array values(ops::with(sizes, dim, k), dtype, static_cast<Strides>(random() % 4));
    const Array indices(values.sizes(), DType::int64, static_cast<Strides>(random() % 4));
    const Expected expected = by_stable_sort(x, k, dim, descending);
    if (round % 4 == 0) {
      argsort(x, dim, descending, indices);
    } else {
      topk(x, k, dim, descending, values, indices);
      expect_identical(values.read(), expected.values);
    }
    expect_identical(indices.read(), expected.indices);
  }
}

TEST_F(Sorting, RefusesWhatItCannotDo) {
  const Tensor x({2, 4});
  const Tensor values({2, 2});
  const Tensor indices({2, 2}, DType::int64);
  EXPECT_EQ(error_of([&] { topk(x, 5, 1, true, values, indices); }),
            "topk: k is 5, and must be from 0 to 4");
  EXPECT_THAT(error_of([&] { topk(x, 2, 2, true, values, indices); }), HasSubstr("dim is 2"));
  EXPECT_THAT(error_of([&] { topk(x, 2, 1, true, values, values); }),
              HasSubstr("must be int64[2, 2]"));
  EXPECT_THAT(error_of([&] { sort(values, 1, true, values, indices); }),
              HasSubstr("values overlaps input"));
}

}  // namespace
}  // namespace tiletune::test

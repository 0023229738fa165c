#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "tests/support/tensors.h"

namespace tiletune::test {
namespace {

using enum DType;

class ScatterAdd : public Fresh {
 protected:
  /// Quarters, whose sums are exact in any order.
  static std::vector<double> addends(std::int64_t count, DType dtype, unsigned seed) {
    std::vector<double> values = random_integers(count, dtype == boolean ? 2 : 9, seed);
    for (double& value : values) value = is_floating(dtype) ? value / 4 - 1 : value;
    return values;
  }

  /// A uniform third, a sorted third, and a third of one value.
  static std::vector<double> mixed_index(std::int64_t count, std::int64_t size) {
    std::vector<double> index = random_integers(count, size);
    std::sort(index.begin() + count / 3, index.end());
    std::fill(index.end() - count / 3, index.end(), size / 2);
    return index;
  }

  static std::vector<double> reference(const Array& input, int dim, const Dims& sizes,
                                       const std::vector<double>& index, const Array& src) {
    std::vector<double> sums = input.read();
    const std::vector<double> values = src.read();
    const std::int64_t repeats = TensorView(nullptr, uint8, sizes).numel() / std::ssize(index);
    for_each_position(sizes, [&](const Dims& position) {
      Dims place = position;
      place[dim] = static_cast<std::int64_t>(index[flat_index(position, sizes) / repeats]);
      sums[flat_index(place, input.sizes())] += values[flat_index(position, src.sizes())];
    });
    const Tensor rounded(input.sizes(), input.dtype());
    rounded.write(std::vector<float>(sums.begin(), sums.end()));
    return rounded.read<double>();
  }

  /// Returns the algorithms that ran.
  static std::set<std::string> expect_every_candidate_right(DType dtype, const Dims& table, int dim,
                                                            std::int64_t count, bool is_expanded,
                                                            bool in_place = false) {
    Dims sizes = table;
    sizes[dim] = count;
    Dims stored = sizes;
    if (is_expanded) stored[sizes.size() - 1] = 1;
    const Array index(stored, int64);
    index.write(mixed_index(index.numel(), table[dim]));
    Dims strides = index.strides();
    if (is_expanded) strides[sizes.size() - 1] = 0;

    const Array src(sizes, dtype);
    src.write(addends(src.numel(), dtype, 2));
    const Array input(table, dtype);
    const std::vector<double> start = addends(input.numel(), dtype, 3);
    input.write(start);
    const std::vector<double> expected = reference(input, dim, sizes, index.read(), src);
    const Array output = in_place ? input : Array(table, dtype);

    std::set<std::string> algorithms;
    for_each_candidate(
        [&] {
          output.fill();
          input.write(start);
          scatter_add(input, dim, index.as_strided(sizes, strides), src, output);
        },
        [&](const std::string& candidate) {
          EXPECT_TRUE(all_close(output.read(), expected, 0)) << candidate;
          const std::string rest = candidate.substr(candidate.find(' ') + 1);
          algorithms.insert(rest.substr(0, rest.find(' ')));
        },
        coverage());
    return algorithms;
  }
};

TEST_F(ScatterAdd, EveryCandidateIsRightForFewDestinations) {
  EXPECT_THAT(expect_every_candidate_right(float32, {37}, 0, 17001, false),
              ElementsAre("fixed_point", "flat", "shared"));
}

TEST_F(ScatterAdd, EveryCandidateIsRightForAnExpandedIndex) {
  EXPECT_THAT(expect_every_candidate_right(float16, {90, 24}, 0, 1100, true),
              ElementsAre("chained", "fixed_point", "flat", "grouped", "rows", "shared"));
  expect_every_candidate_right(int32, {3, 5, 7}, 1, 9, true, true);
}

TEST_F(ScatterAdd, EveryCandidateIsRightWithinRows) {
  expect_every_candidate_right(float64, {3, 130}, 1, 257, false);
}

TEST_F(ScatterAdd, EveryCandidateIsRightInPlaceOnALargeTable) {
  expect_every_candidate_right(bfloat16, {300, 5}, 0, 11, true, true);
}

TEST_F(ScatterAdd, AgreesWithALoopOnRandomLayoutsAndTypes) {
  restart(Mode::cached);
  std::mt19937 random(6);
  const auto pick = [&](int count) { return static_cast<int>(random() % count); };
  for (const DType dtype : {boolean, uint8, int16, int64, float16, float32}) {
    const int rank = 1 + pick(4);
    const int dim = pick(rank);
    Dims table, sizes, source;
    for (int d = 0; d < rank; ++d) {
      sizes.push_back(1 + pick(5));
      table.push_back(d == dim ? 1 + pick(9) : sizes[d] + pick(4) / 3);
      source.push_back(sizes[d] + pick(2));
    }
    const auto layout = [&] { return static_cast<Strides>(pick(4)); };
    const Array input(table, dtype, layout());
    const Array src(source, dtype, layout());
    const Array index(sizes, pick(2) == 0 ? int32 : int64, layout());
    const Array output(table, dtype, layout());
    input.write(addends(input.numel(), dtype, 1));
    src.write(addends(src.numel(), dtype, 2));
    index.write(random_integers(index.numel(), table[dim]));
    scatter_add(input, dim - rank, index, src, output);
    EXPECT_EQ(output.read(), reference(input, dim, sizes, index.read(), src)) << name_of(dtype);

    const Array picked(sizes, dtype, layout());
    gather(input, dim, index, picked);
    std::vector<double> expected;
    for_each_position(sizes, [&, values = input.read(), places = index.read()](Dims position) {
      position[dim] = static_cast<std::int64_t>(places[flat_index(position, sizes)]);
      expected.push_back(values[flat_index(position, table)]);
    });
    EXPECT_EQ(picked.read(), expected) << name_of(dtype);
  }
}

TEST_F(ScatterAdd, ASmallerIndexReadsTheLeadingCornerOfSrc) {
  restart(Mode::cached);
  const Array zeros({3, 2}, float32, std::vector<double>(6));
  const Array src({2, 2}, float32, {1, 2, 3, 4});
  const Array output({3, 2}, float32);
  scatter_add(zeros, 0, Array({2, 1}, int64, {1, 1}), src, output);
  EXPECT_THAT(output.read(), ElementsAre(0, 0, 4, 0, 0, 0));
  scatter_add(zeros, 0, Array({2}, int64, {2, 0}).as_strided({2, 2}, {1, 0}), src, output);
  EXPECT_THAT(output.read(), ElementsAre(3, 4, 0, 0, 1, 2));
  scatter_add(src, 1, Tensor({0}), src, output.as_strided({2, 2}, {2, 1}));
  EXPECT_THAT(output.read(), ElementsAre(1, 2, 3, 4, 1, 2));

  gather_backward(src.as_strided({2, 1}, {2, 1}), 0, Array({2, 1}, int64, {1, 1}), output);
  EXPECT_THAT(output.read(), ElementsAre(0, 0, 4, 0, 0, 0));
}

TEST_F(ScatterAdd, HalvesAccumulateInFloat32) {
  restart(Mode::cached);
  const Array total({}, float16, {0.0});
  scatter_add_(total, 0, Array({4096}, int32, std::vector<double>(4096)),
               Array({4096}, float16, std::vector<double>(4096, 1)));
  EXPECT_THAT(total.read(), ElementsAre(4096));
}

TEST_F(ScatterAdd, EveryCandidateKeepsSubnormalsAndSpecialValues) {
  const double inf = INFINITY;
  const Array index({10}, int64, {0, 0, 1, 1, 2, 2, 3, 3, 4, 5});
  const Array src({10}, float32, {0x1p-140, 0x1p-149, inf, 1, inf, -inf, NAN, 2, 0, -inf});
  const Array input({7}, float32, {0, 0, 0, 0, 0x1p-130, 1, 5});
  const Array output({7}, float32);
  for_each_candidate(
      [&] { scatter_add(input, 0, index, src, output); },
      [&](const std::string& candidate) {
        EXPECT_TRUE(
            all_close(output.read(), {0x1p-140 + 0x1p-149, inf, NAN, NAN, 0x1p-130, -inf, 5}, 0))
            << candidate;
      },
      coverage());
}

TEST_F(ScatterAdd, EveryCandidateKeepsASubnormalOrANegativeZeroToWhichARowAddsZero) {
  const Array index({1}, int64, {0});
  const Array src({1, 4}, float32, {0, 1, 1, -0.0});
  const Array input({2, 4}, float32, {0x1p-130, 0, 0, -0.0, 0, 0, 0, 0});
  const Array output({2, 4}, float32);
  for_each_candidate([&] { scatter_add(input, 0, index.as_strided({1, 4}, {1, 0}), src, output); },
                     [&](const std::string& candidate) {
                       EXPECT_THAT(output.read(), ElementsAre(0x1p-130, 1, 1, 0, 0, 0, 0, 0))
                           << candidate;
                       EXPECT_TRUE(std::signbit(output.read()[3])) << candidate;
                     },
                     coverage());
}

TEST_F(ScatterAdd, DeterministicSumsDoNotDependOnTheOrder) {
  Stream deterministic;
  deterministic.deterministic = true;
  for (const DType dtype : {float32, float64}) {
    std::vector<double> values = random_values(3000);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] *= std::exp2(static_cast<double>(i % 40));
    const Array src({3000}, dtype, values);
    const Array index({3000}, int64, std::vector<double>(3000));
    const auto total = [&] {
      const Array sum({1}, dtype, {0.0});
      scatter_add_(sum, 0, index, src, deterministic);
      return sum.read();
    };
    const std::vector<double> first = total();
    values = src.read();
    const auto exact = static_cast<double>(std::accumulate(values.begin(), values.end(), 0.0L));
    EXPECT_TRUE(all_close(first, {exact}, 2 * half_step(dtype)));
    std::ranges::shuffle(values, std::mt19937(1));
    src.write(values);
    EXPECT_EQ(total(), first);
  }
}

TEST_F(ScatterAdd, EveryCandidateSkipsAndReportsAnIndexOutOfRange) {
  const Array index({5}, int64, {1, -1, 0x1p32, 3, 1});
  const Array src({5, 4}, float32, std::vector<double>(20, 1));
  const Array zeros({3, 4}, float32, std::vector<double>(12));
  const Array output({3, 4}, float32);
  const TensorView expanded = index.as_strided({5, 4}, {1, 0});
  for_each_candidate(
      [&] { scatter_add(zeros, 0, expanded, src, output); },
      [&](const std::string& candidate) {
        EXPECT_THAT(error_of(synchronize),
                    AllOf(HasSubstr("scatter_add: index holds "), HasSubstr("from 0 to 2")))
            << candidate;
        EXPECT_THAT(output.read(), ElementsAre(0, 0, 0, 0, 2, 2, 2, 2, 0, 0, 0, 0)) << candidate;
      },
      coverage());
}

TEST_F(ScatterAdd, EveryCandidateOfGatherIsRight) {
  const Array table({9, 40}, float16, random_integers(360, 1000));
  const Array index({70}, int32, random_integers(70, 9));
  const Array output({70, 40}, float16);
  std::vector<double> expected;
  const std::vector<double> values = table.read();
  for (const double row : index.read()) {
    const auto first = values.begin() + 40 * static_cast<int>(row);
    expected.insert(expected.end(), first, first + 40);
  }
  for_each_candidate(
      [&] {
        output.fill();
        gather(table, 0, index.as_strided({70, 40}, {1, 0}), output);
      },
      [&](const std::string& candidate) { EXPECT_EQ(output.read(), expected) << candidate; },
      coverage());
}

TEST_F(ScatterAdd, NamesWhatIsWrong) {
  const Tensor x({3, 4});
  const Tensor y({3, 4});
  const Tensor index({2, 4}, int64);
  const auto error = [&](const TensorView& places, const TensorView& src, int dim = 0) {
    return error_of([&] { scatter_add_(x, dim, places, src); });
  };
  EXPECT_EQ(error(y, y), "scatter_add: index is float32, and must be int64 or int32");
  EXPECT_THAT(error(index, y, 2), HasSubstr("dim is 2"));
  EXPECT_THAT(error(Tensor({2, 5}, int64), y), HasSubstr("no larger size outside dim 0"));
  EXPECT_THAT(error(Tensor({4, 4}, int64), y), HasSubstr("the rank of src, [3, 4]"));
  EXPECT_THAT(error(index, Tensor({3, 4}, float16)), HasSubstr("src is float16"));
  EXPECT_THAT(error(index, x), HasSubstr("output overlaps src"));
  EXPECT_THAT(error_of([&] { gather(Tensor({0, 4}), 0, index, Tensor({2, 4})); }),
              HasSubstr("gather: input is empty along dim 0"));
}

}  // namespace
}  // namespace tiletune::test

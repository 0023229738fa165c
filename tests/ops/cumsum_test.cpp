#include <cmath>
#include <numeric>

#include "tests/support/lines.h"

namespace tiletune::test {
namespace {

class Cumsum : public Fresh {
 protected:
  static Values running_totals(Values line, const Values&) {
    std::partial_sum(line.begin(), line.end(), line.begin());
    return line;
  }

  static Values totals_from_the_end(Values line, const Values&) {
    std::partial_sum(line.rbegin(), line.rend(), line.rbegin());
    return line;
  }

  /// On whole numbers, whose sums are the same in any order.
  static auto expect_exact(const Dims& sizes, int dim, DType from, DType to) {
    const Array x(sizes, from, random_array(sizes, DType::int32).read());
    const Array y(sizes, to);
    return expect_every_candidate([&] { cumsum(x, dim, y); },
                                  {{y, map_lines(x, {dim}, running_totals)}});
  }
};

TEST_F(Cumsum, EveryCandidateIsExactOnShortRows) {
  expect_exact({70, 24}, 1, DType::float32, DType::float32);
}

TEST_F(Cumsum, EveryCandidateIsExactOnLongOddRows) {
  EXPECT_THAT(expect_exact({2, 16381}, 1, DType::int32, DType::int64),
              ElementsAre("block", "cluster", "look_back", "split", "stream"));
}

TEST_F(Cumsum, IsExactInPlaceWhereARowEndsAmongTheParkedTiles) {
  for (const std::int64_t length : {65 * 4096, 66 * 4096, 66 * 4096 + 1}) {
    const Array x = random_array({length}, DType::int32);
    expect_default_plan([&] { cumsum(x, 0, x); }, {{x, map_lines(x, {0}, running_totals)}});
  }
}

TEST_F(Cumsum, EveryCandidateIsExactDownColumns) {
  EXPECT_THAT(expect_exact({1100, 40}, 0, DType::float16, DType::float32),
              ElementsAre("block", "cluster", "split", "stream"));
}

TEST_F(Cumsum, AgreesWithLoopsOnRandomLayoutsAndTypes) {
  for (unsigned seed = 0; seed < (on_gpu() ? 100 : 10); ++seed) {
    const RandomLines p(seed + 100);
    const DType dtype = seed % 3 == 0 ? static_cast<DType>(seed / 3 % 9) : p.float_type;
    const Array x = random_array(p.sizes, dtype, p.input);
    const Array y(p.sizes, is_floating(dtype) ? dtype : DType::int64, p.output);
    const bool is_backward = seed % 3 == 1;
    expect_default_plan(
        [&] { (is_backward ? cumsum_backward : cumsum)(x, p.dim, y, {}); },
        {{y, map_lines(x, {p.dim}, is_backward ? totals_from_the_end : running_totals), 0,
          !is_floating(dtype)       ? 0
          : dtype == DType::float64 ? 1e-12
                                    : 1e-4}});
  }
}

TEST_F(Cumsum, WorksInPlaceAndKeepsInfinitiesFromWhatComesBefore) {
  const Array x({4}, DType::float32, {1, INFINITY, 2, -INFINITY});
  expect_default_plan([&] { cumsum(x, 0, x); }, {{x, {1, INFINITY, INFINITY, NAN}}});
}

TEST_F(Cumsum, IntegersWrapAndFloatsRepeat) {
  const Array bytes({3}, DType::int8, {100, 100, 100});
  expect_default_plan([&] { cumsum(bytes, 0, bytes); }, {{bytes, {100, -56, 44}}});

  const std::int64_t length = on_gpu() ? 10'000'000 : 300'000;
  const Tensor x = tensor_of({length}, DType::float32, random_values(length));
  const Tensor first({length});
  const Tensor second({length});
  cumsum(x, 0, first);
  cumsum(x, 0, second);
  EXPECT_TRUE(first.read<float>() == second.read<float>());
  EXPECT_TRUE(all_close(first.read<double>(), running_totals(x.read<double>(), {}), 0,
                        1e-6 * std::sqrt(length)));
}

}  // namespace
}  // namespace tiletune::test

#include "ops/shapes.h"

#include <numeric>
#include <random>

#include "tests/support/tensors.h"

namespace tiletune::test {
namespace {

std::vector<std::int64_t> offsets_of(const TensorView& view) {
  std::vector<std::int64_t> offsets;
  for_each_position(view.sizes(), [&](const Dims& position) {
    offsets.push_back(
        std::inner_product(position.begin(), position.end(), view.strides().begin(), 0L));
  });
  return offsets;
}

TensorView random_view(std::mt19937& random, const Dims& sizes) {
  Dims strides = ops::contiguous_strides(sizes);
  for (std::int64_t& stride : strides)
    stride *= random() % 4 == 0 ? static_cast<int>(random() % 4) - 1 : 1;
  return {nullptr, DType::uint8, sizes, strides};
}

TEST(Shapes, ReshapingKeepsEveryElementInPlaceOrRefuses) {
  std::mt19937 random(1);
  const std::vector<Dims> shapes{{24}, {4, 6}, {2, 1, 12}, {6, 4}, {2, 3, 4}, {1, 3, 2, 2, 2, 1}};
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    const TensorView view = random_view(random, shapes[random() % shapes.size()]);
    const auto other = ops::reshaped(view, shapes[random() % shapes.size()]);
    refused += other ? 0 : 1;
    if (other) {
      ASSERT_EQ(offsets_of(*other), offsets_of(view));
    }
    ASSERT_TRUE(ops::reshaped(view, view.sizes()));
  }
  EXPECT_THAT(refused, AllOf(testing::Gt(100), testing::Lt(1000)));
}

TEST(Shapes, MergingKeepsTheElementsPaired) {
  std::mt19937 random(2);
  const auto pairs = [](const std::array<TensorView, 2>& views) {
    std::vector<std::pair<std::int64_t, std::int64_t>> all;
    std::ranges::transform(offsets_of(views[0]), offsets_of(views[1]), std::back_inserter(all),
                           [](std::int64_t a, std::int64_t b) { return std::pair(a, b); });
    std::ranges::sort(all);
    return all;
  };
  for (int round = 0; round < 500; ++round) {
    const Dims sizes{2, 1, 3, 4, 2};
    const int dim = static_cast<int>(random() % 5);
    const std::array before{random_view(random, sizes), random_view(random, sizes)};
    std::array after = before;
    const int place = ops::merge_around(after, dim);
    ASSERT_EQ(pairs(after), pairs(before));
    ASSERT_EQ(after[1].size(place), sizes[dim]);
    ASSERT_EQ(after[1].stride(place), before[1].stride(dim));
  }
}

}  // namespace
}  // namespace tiletune::test

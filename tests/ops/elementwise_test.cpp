#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "ops/overlap.h"
#include "tests/support/fixture.h"

namespace tiletune::test {
namespace {

/// Where each element lies, in row-major order, counting from `first`.
std::vector<std::int64_t> places_of(const Dims& sizes, const Dims& strides, std::int64_t first) {
  std::vector<std::int64_t> places{first};
  for (int dim = 0; dim < sizes.size(); ++dim) {
    for (const std::int64_t start : std::exchange(places, {})) {
      for (std::int64_t i = 0; i < sizes[dim]; ++i) places.push_back(start + i * strides[dim]);
    }
  }
  return places;
}

/// A strided tensor in an allocation of its own, which ends where it does.
struct Strided {
  Strided(DType dtype, const Dims& sizes, const Dims& strides, std::int64_t offset)
      : places(places_of(sizes, strides, offset)),
        storage({std::ranges::max(places) + 1}, dtype),
        view(storage.as_strided(sizes, strides, offset)) {}

  std::vector<std::int64_t> places;
  Tensor storage;
  TensorView view;
};

class Elementwise : public Fresh {
 protected:
  /// Of `masked_add`, on small integers, which every type adds exactly.
  static void expect_every_candidate_right(const Strided& x, const Strided& y, const Strided& mask,
                                           const Strided& sum) {
    std::mt19937 random(1);
    const auto fill = [&](const Strided& tensor, unsigned limit) {
      std::vector<double> values(tensor.storage.numel());
      for (double& value : values) value = random() % limit;
      tensor.storage.write(values);
      return values;
    };
    const std::vector<double> xs = fill(x, 50);
    const std::vector<double> ys = fill(y, 50);
    const std::vector<double> masks = fill(mask, 2);
    const std::vector<double> untouched(sum.storage.numel(), 111);
    std::vector<double> expected = untouched;
    for (std::size_t i = 0; i < sum.places.size(); ++i) {
      expected[sum.places[i]] = xs[x.places[i]] + masks[mask.places[i]] * ys[y.places[i]];
    }
    for_each_candidate(
        [&] {
          sum.storage.write(untouched);
          masked_add(x.view, y.view, mask.view, sum.view);
        },
        [&](const std::string& candidate) {
          EXPECT_TRUE(all_close(sum.storage.read<double>(), expected, 0))
              << candidate << ", sizes " << to_string(sum.view.sizes());
        },
        coverage());
  }

  static void expect_flat_right(DType dtype, std::int64_t size, std::int64_t input_offset,
                                std::int64_t output_offset) {
    expect_every_candidate_right({dtype, {size}, {1}, input_offset}, {dtype, {size}, {1}, 0},
                                 {DType::boolean, {size}, {1}, input_offset},
                                 {dtype, {size}, {1}, output_offset});
  }

  static Tensor floats(const std::vector<double>& values, DType dtype = DType::float32) {
    return tensor_of({std::ssize(values)}, dtype, values);
  }
};

TEST_F(Elementwise, EveryCandidateIsRightAroundTheTileEdges) {
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    for (const std::int64_t size : {255, 257, 1023, 4095, 4097, 16383, 16384, 16385})
      expect_flat_right(dtype, size, 0, 0);
  }
}

TEST_F(Elementwise, EveryCandidateIsRightAtAnyAlignment) {
  for (const std::int64_t offset : {1, 3, 5, 7}) {
    expect_flat_right(DType::float16, 2048, offset, 0);
    expect_flat_right(DType::float16, 2047, 1, offset);
  }
  expect_flat_right(DType::float32, 1024, 3, 1);
  expect_flat_right(DType::int8, 2049, 13, 7);
}

TEST_F(Elementwise, EveryCandidateIsRightWhereLayoutsDisagree) {
  const DType f32 = DType::float32;
  expect_every_candidate_right({f32, {144, 160}, {160, 1}, 0}, {f32, {144, 160}, {1, 144}, 0},
                               {DType::boolean, {144, 160}, {0, 1}, 0},
                               {f32, {144, 160}, {160, 1}, 0});
  const Dims sizes{33, 3, 65};
  expect_every_candidate_right(
      {DType::float16, sizes, {1, 33, 99}, 1}, {DType::float64, sizes, {0, 65, 1}, 0},
      {DType::boolean, sizes, {1, 2145, 33}, 0}, {f32, sizes, {195, 65, 1}, 0});
}

class RandomLayouts : public Elementwise, public ::testing::WithParamInterface<int> {
 protected:
  std::int64_t pick(std::initializer_list<std::int64_t> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  /// Its dimensions may be permuted, padded, stepped, reversed or, in an input, broadcast.
  Strided random_tensor(DType dtype, const Dims& sizes, bool is_input) {
    std::vector<int> order(sizes.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (pick({0, 0, 1}) != 0) std::ranges::shuffle(order, random_);
    Dims strides = sizes;
    std::int64_t stride = pick({1, 1, 1, 2});
    std::int64_t offset = pick({0, 0, 1, 4});
    for (const int dim : order) {
      strides[dim] = stride * (is_input ? pick({1, 1, 1, 1, 0, 0, -1}) : 1);
      offset += strides[dim] < 0 ? stride * (sizes[dim] - 1) : 0;
      if (strides[dim] != 0) stride *= sizes[dim] + pick({0, 0, 0, 3});
    }
    return {dtype, sizes, strides, offset};
  }

  std::mt19937 random_{static_cast<unsigned>(GetParam())};
};

TEST_P(RandomLayouts, EveryCandidateAgreesWithAPlainLoop) {
  Dims sizes;
  for (std::int64_t rank = pick({1, 2, 2, 3, 4, 8}), count = 1; sizes.size() < rank;
       count *= sizes[sizes.size() - 1]) {
    sizes.push_back(count > 300 || rank == 8 ? pick({1, 2, 3}) : pick({1, 3, 8, 16, 37, 64}));
  }
  const auto any_type = [&] { return static_cast<DType>(pick({1, 4, 6, 8, 9, 10, 11, 11, 12})); };
  const Strided x = random_tensor(any_type(), sizes, true);
  const Strided y = random_tensor(any_type(), sizes, true);
  const Strided mask = random_tensor(DType::boolean, sizes, true);
  expect_every_candidate_right(x, y, mask,
                               random_tensor(static_cast<DType>(pick({9, 11, 12})), sizes, false));
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomLayouts, ::testing::Range(0, 10));

TEST_F(Elementwise, AnExpressionIsOneTunedKernelWhateverItsNumbers) {
  restart([](Settings& s) { s.max_candidates = 3; });
  const Tensor a = floats(std::vector(1024, 1.0));
  const Tensor b = floats(std::vector(1024, 2.0));
  const Tensor c({1024});
  assign(c, a + b);
  EXPECT_THAT(c.read<float>(), Each(3));
  EXPECT_THAT(counted(), ::testing::FieldsAre(3, 3, 1, 0));
  for (const double scale : {2, 3, 4}) {
    assign(c, where(a < b, relu(-a + b * scale), 0) /
                  cast<DType::float32>(cast<DType::int32>(b + 0.5)));
    EXPECT_THAT(c.read<float>(), Each(scale - 0.5));
  }
  EXPECT_EQ(counted().tuned, 1);
}

TEST_F(Elementwise, WorksInPlaceOnAColdCache) {
  restart([](Settings& s) { s.max_candidates = 2; });
  const Tensor x = floats({1, 2, 3, 4});
  add(x, x, x);
  EXPECT_THAT(x.read<int>(), ElementsAre(2, 4, 6, 8));
  const TensorView even = x.as_strided({2}, {2});
  copy(x.as_strided({2}, {2}, 1), even);
  EXPECT_THAT(x.read<int>(), ElementsAre(4, 4, 8, 8));
}

TEST_F(Elementwise, NamesWhatIsWrong) {
  const Tensor x({4, 6});
  const Tensor integers({4, 6}, DType::int32);
  EXPECT_EQ(error_of([&] { add(x, Tensor({4}), x); }),
            "add: an input's sizes, [4], do not broadcast to the output's, [4, 6]");
  EXPECT_EQ(error_of([&] { add(x, x.as_strided({6}, {1}), x); }),
            "add: output partly overlaps an input");
  EXPECT_THAT(error_of([&] { neg(1.0, x.as_strided({4, 6}, {5, 1})); }),
              HasSubstr("neg: output overlaps itself"));
  EXPECT_EQ(error_of([&] { div(integers, 2, integers); }),
            "div: the result is float32, which cannot be written to an output of int32");
  EXPECT_EQ(error_of([&] { gelu(integers, x); }), "gelu: gelu does not take int32");
  EXPECT_THAT(error_of([&] { where(x, x, x, x); }), HasSubstr("is float32, and must be bool"));
  EXPECT_THAT(error_of([] { detail::Fused("mine", {1, {{"add(x0); //", {0}}}, {1}}); }),
              HasSubstr("no elementwise operator"));
  EXPECT_THAT(error_of([] { detail::Fused("mine", {1, {{"neg", {1}}}, {1}}); }),
              HasSubstr("used before it is computed"));
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(1);
  alignas(8) static const std::array<std::byte, 4096> memory{};
  const auto random_view = [&] {
    const DType dtype = random() % 3 == 0 ? DType::float16 : DType::float32;
    Dims sizes;
    Dims strides;
    for (auto rank = random() % 4; rank > 0; --rank) {
      sizes.push_back(1 + random() % 4);
      strides.push_back(static_cast<std::int64_t>(random() % 21) - 8);
    }
    return TensorView(&memory[2048] + random() % 12 * size_of(dtype), dtype, sizes, strides);
  };
  const auto bytes_of = [](const TensorView& view) {
    std::set<const std::byte*> bytes;
    for (const std::int64_t place : places_of(view.sizes(), view.strides(), 0)) {
      for (int k = 0; k < size_of(view.dtype()); ++k)
        bytes.insert(static_cast<const std::byte*>(view.data()) + place * size_of(view.dtype()) +
                     k);
    }
    return bytes;
  };
  for (int i = 0; i < 3000; ++i) {
    const TensorView a = random_view();
    const TensorView b = random_view();
    const auto in_a = bytes_of(a);
    ASSERT_EQ(ops::overlaps_itself(a), std::ssize(in_a) < a.numel() * size_of(a.dtype())) << i;
    ASSERT_EQ(ops::overlap(a, b),
              std::ranges::any_of(bytes_of(b), [&](auto* byte) { return in_a.contains(byte); }))
        << i;
  }
}

}  // namespace
}  // namespace tiletune::test

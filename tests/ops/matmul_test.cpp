#include <cmath>
#include <random>

#include "tests/support/imagined.h"
#include "tests/support/lines.h"
#include "tuner/dispatch/every_candidate.h"

namespace tiletune::test {
namespace {

using Matmul = Fresh;

/// Where a position of the result lies in a tensor that is broadcast to it.
std::int64_t broadcast_index(const Dims& position, const Dims& sizes) {
  Dims own;
  for (int dim = 0; dim < sizes.size(); ++dim)
    own.push_back(sizes[dim] == 1 ? 0 : position[position.size() - sizes.size() + dim]);
  return flat_index(own, sizes);
}

/// In float64, of factors with two or more dimensions.
Values product_of(const Array& a, const Array& b, const Dims& sizes) {
  const Values left = a.read();
  const Values right = b.read();
  const int last = sizes.size() - 1;
  Values sums;
  for_each_position(sizes, [&](const Dims& position) {
    Dims in_a = position;
    Dims in_b = position;
    in_a[last] = in_b[last - 1] = 0;
    const double* const row = left.data() + broadcast_index(in_a, a.sizes());
    const std::int64_t col = broadcast_index(in_b, b.sizes());
    double sum = 0;
    for (std::int64_t k = 0; k < a.size(-1); ++k) sum += row[k] * right[col + k * b.size(-1)];
    sums.push_back(sum);
  });
  return sums;
}

/// For sums of `depth` products of standard normal numbers.
::testing::AssertionResult is_close_product(const Array& y, const Values& expected,
                                            std::int64_t depth) {
  const double step = half_step(std::max(y.dtype(), DType::float32));
  return all_close(y.read(), expected, half_step(y.dtype()),
                   8 * step * static_cast<double>(depth) + 0x1p-25 * (y.dtype() == DType::float16));
}

/// The emulator runs Hopper's plans too, if the rules take it for one.
std::optional<Gpu> pretended(int sm, int sm_count) {
  if (on_gpu()) return std::nullopt;
  return imagined_gpu(sm, hopper_shared_bytes, sm_count);
}

struct Factors {
  Factors(const Dims& left, const Dims& right, const Dims& result, DType dtype,
          Strides of_a = Strides::contiguous, Strides of_b = Strides::contiguous,
          Strides of_y = Strides::contiguous)
      : a(random_array(left, dtype, of_a, 1)),
        b(random_array(right, dtype, of_b, 2)),
        y(result, dtype, of_y),
        expected(product_of(a, b, result)) {}

  /// Returns the candidates' names.
  std::string expect_candidates(const std::optional<Gpu>& gpu,
                                const std::function<void()>& call = {}) const {
    std::string names;
    detail::for_each_candidate_of(
        gpu, call ? call : [&] { matmul(a, b, y); },
        [&](const std::string& name) {
          EXPECT_TRUE(is_close_product(y, expected, a.size(-1))) << name;
          y.fill();
          names += name + " ";
        },
        coverage());
    return names;
  }

  Array a, b, y;
  Values expected;
};

void expect_hopper_ran(const std::string& names, std::initializer_list<const char*> parts) {
  if (on_gpu()) {
    EXPECT_EQ(occurrences(names, "wgmma") > 0, gpu_under_test().sm == 90);
    return;
  }
  for (const char* part : parts) EXPECT_THAT(names, HasSubstr(part));
}

TEST_F(Matmul, EveryCandidateIsRightOnRaggedTiles) {
  const Factors f({70, 72}, {72, 136}, {70, 136}, DType::float16);
  EXPECT_THAT(f.expect_candidates(pretended(80, 132)),
              AllOf(HasSubstr("rows=128"), HasSubstr("cols=256"), HasSubstr("depth=64")));
}

TEST_F(Matmul, EveryCandidateIsRightOnALongMisalignedDepth) {
  const Factors f({3, 4099}, {4099, 5}, {3, 5}, DType::float32, Strides::padded, Strides::reversed);
  EXPECT_THAT(f.expect_candidates(pretended(80, 132)),
              AllOf(HasSubstr("splits=128"), HasSubstr("packs=1")));
}

TEST_F(Matmul, EveryCandidateOfHopperIsRightOnRaggedTiles) {
  const Factors f({136, 72}, {72, 136}, {136, 136}, DType::bfloat16, Strides::contiguous,
                  Strides::reversed);
  expect_hopper_ran(f.expect_candidates(pretended(90, 2)),
                    {"wgmma", "rows=256", "cols=192", "cluster=2", "depth=128"});
}

TEST_F(Matmul, EveryCandidateOfHopperIsRightOnTurnedFactorsAndADeepProduct) {
  const Factors f({72, 584}, {584, 72}, {72, 72}, DType::float16, Strides::reversed);
  expect_hopper_ran(f.expect_candidates(pretended(90, 2)), {"wgmma", "splits=4", "cluster=2"});
}

TEST_F(Matmul, EveryCandidateOfHopperIsRightOnFloatsAndDoubles) {
  const auto expect_ring = [](const Factors& f, const std::function<void()>& call = {}) {
    EXPECT_EQ(occurrences(f.expect_candidates(pretended(90, 2), call), "ring") > 0,
              !on_gpu() || gpu_under_test().sm == 90);
  };
  expect_ring({{130, 131}, {131, 66}, {130, 66}, DType::float32, Strides::reversed});

  Factors f({2, 34, 40}, {2, 40, 36}, {2, 34, 36}, DType::float64, Strides::contiguous,
            Strides::reversed);
  for (double& value : f.expected) value = std::max(value, 0.0);
  expect_ring(f, [&] { assign(f.y, relu(matmul(f.a, f.b))); });
}

TEST_F(Matmul, EveryCandidateIsRightOnABroadcastBatchWithAnEpilogue) {
  Factors f({2, 1, 9, 33}, {3, 33, 40}, {2, 3, 9, 40}, DType::bfloat16, Strides::negative);
  const Array bias = random_array({40}, DType::float32, Strides::contiguous, 3);
  const Array gate = random_array({3, 9, 1}, DType::bfloat16, Strides::padded, 4);
  const Values biases = bias.read();
  const Values gates = gate.read();
  for (std::size_t i = 0; i < f.expected.size(); ++i)
    f.expected[i] = std::max(0.5 * f.expected[i] + biases[i % 40], 0.0) * gates[i / 40 % 27];
  expect_hopper_ran(
      f.expect_candidates(pretended(90, 1),
                          [&] { assign(f.y, relu(0.5 * matmul(f.a, f.b) + bias) * gate); }),
      {"wgmma"});
}

TEST_F(Matmul, EveryCandidateIsRightOnFewRowsAndOnFewColumns) {
  Factors f({3, 2100}, {2100, 9}, {3, 9}, DType::bfloat16, Strides::contiguous, Strides::reversed);
  const Array bias = random_array({9}, DType::float32, Strides::contiguous, 3);
  const Values biases = bias.read();
  for (std::size_t i = 0; i < f.expected.size(); ++i) f.expected[i] += biases[i % 9];
  EXPECT_THAT(f.expect_candidates(pretended(80, 1), [&] { assign(f.y, matmul(f.a, f.b) + bias); }),
              AllOf(HasSubstr("few_rows"), HasSubstr("across=256")));

  restart(Mode::default_plan);
  const Factors turned({600, 130}, {130, 2}, {600, 2}, DType::float32, Strides::padded,
                       Strides::reversed);
  matmul(turned.a, turned.b, turned.y);
  EXPECT_TRUE(is_close_product(turned.y, turned.expected, 130));
}

TEST_F(Matmul, EveryCandidateIsRightInAnyOrderOfTiles) {
  const Factors f({150, 3}, {3, 20}, {150, 20}, DType::float64);
  const std::string names = f.expect_candidates(pretended(80, 4));
  EXPECT_TRUE(on_gpu() || occurrences(names, "group=16") > 0);
}

TEST_F(Matmul, AgreesWithALoopOnRandomLayoutsAndTypes) {
  restart(Mode::default_plan);
  for (unsigned seed = 0; seed < (coverage() == Coverage::every_candidate ? 200 : 12); ++seed) {
    std::mt19937 random(seed);
    const auto size = [&] {
      return random() % 4 == 0   ? 1 + random() % 2
             : random() % 2 == 0 ? 8 * (1 + random() % 5)
                                 : 1 + random() % 40;
    };
    Dims left;
    Dims right;
    Dims result;
    for (auto dims = random() % 3; dims > 0; --dims) {
      result.push_back(2 + random() % 2);
      const auto broadcast = random() % 3;
      left.push_back(broadcast == 0 ? 1 : result[result.size() - 1]);
      if (broadcast != 1 || !right.empty())
        right.push_back(broadcast == 1 ? 1 : result[result.size() - 1]);
    }
    const std::array extents{size(), size(), size()};
    for (const int i : {0, 1}) {
      left.push_back(extents[i]);
      right.push_back(extents[i + 1]);
      result.push_back(extents[2 * i]);
    }
    const std::array strides{random() % 4, random() % 4, random() % 4};
    const Factors f(
        left, right, result,
        std::array{DType::float16, DType::bfloat16, DType::float32, DType::float64}[seed % 4],
        static_cast<Strides>(strides[0]), static_cast<Strides>(strides[1]),
        static_cast<Strides>(strides[2]));
    matmul(f.a, f.b, f.y);
    EXPECT_TRUE(is_close_product(f.y, f.expected, extents[1])) << "seed " << seed;
  }
}

TEST_F(Matmul, TakesVectorsAndDepthsOfZeroAndOne) {
  restart(Mode::default_plan);
  const Tensor x = tensor_of<float>({2, 3}, DType::float32, {1, 2, 3, 4, 5, 6});
  const TensorView row = x.as_strided({3}, {1});
  const TensorView col = x.as_strided({2}, {3});
  const auto product = [](const TensorView& a, const TensorView& b, const Dims& sizes) {
    const Array y(sizes, DType::float32);
    matmul(a, b, y);
    return y.read();
  };
  EXPECT_THAT(product(x, row, {2}), ElementsAre(14, 32));
  EXPECT_THAT(product(col, x, {3}), ElementsAre(17, 22, 27));
  EXPECT_THAT(product(row, row, {}), ElementsAre(14));
  EXPECT_THAT(product(x.as_strided({2, 1}, {3, 1}), x.as_strided({1, 2}, {3, 1}), {2, 2}),
              ElementsAre(1, 2, 4, 8));
  EXPECT_THAT(product(Tensor({2, 0}), Tensor({0, 2}), {2, 2}), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(product(Tensor({0, 3}), row, {0}), ElementsAre());
}

TEST_F(Matmul, RoundsFloat32FactorsOnlyOnRequest) {
  restart(Mode::default_plan);
  const Tensor a = tensor_of<double>({1, 2}, DType::float32, {1 + 0x1p-12, 1 + 0x1p-10});
  const Tensor b = tensor_of<double>({2, 1}, DType::float32, {1, 2});
  const Tensor y({1, 1});
  matmul(a, b, y);
  EXPECT_THAT(y.read<double>(), ElementsAre(3 + 0x1p-9 + 0x1p-12));
  matmul_tf32(a, b, y);
  EXPECT_THAT(y.read<double>(),
              ElementsAre(3 + 0x1p-9 + (gpu_under_test().sm == 75 ? 0x1p-12 : 0)));

  const Factors f({40, 24}, {24, 40}, {40, 40}, DType::float32, Strides::reversed);
  matmul_tf32(f.a, f.b, f.y);
  EXPECT_TRUE(all_close(f.y.read(), f.expected, 0, 24 * 0x1p-10));

  // The default plan must round as the reference does, also where few_rows would suit.
  const Tensor row = tensor_of({1, 128}, DType::float32, Values(128, 1 + 0x1p-12));
  const Tensor ones = tensor_of({600, 128}, DType::float32, Values(600UL * 128, 1));
  const Tensor sums({1, 600});
  matmul_tf32(row, ones.as_strided({128, 600}, {1, 128}), sums);
  EXPECT_EQ(sums.read<double>()[0], gpu_under_test().sm == 75 ? 128 + 0x1p-5 : 128);
}

TEST_F(Matmul, AnEpilogueSeesTheUnroundedSumAndMayWorkInPlace) {
  const Tensor a = tensor_of<double>({1, 2}, DType::float16, {60000, 1});
  const Tensor b = tensor_of<double>({2, 1}, DType::float16, {2, 1});
  const Tensor y = tensor_of<double>({1, 1}, DType::float32, {0.5});
  assign(y, matmul(a, b) + y - matmul(a, b) / 2);
  EXPECT_THAT(y.read<double>(), ElementsAre(60001));
  EXPECT_EQ(counted().tuned, 1);
  restart(Mode::default_plan);
  matmul(a, b, y);
  EXPECT_THAT(y.read<double>(), ElementsAre(120001));
}

TEST_F(Matmul, RefusesWhatItCannotMultiply) {
  const Tensor a({2, 3});
  const Tensor b({3, 3});
  const Tensor y({2, 3});
  const auto refuses = [](const std::function<void()>& call, const char* words) {
    EXPECT_THAT(error_of(call), HasSubstr(words));
  };
  refuses([&] { matmul(a, a, y); }, "matmul: tensors of sizes [2, 3] and [2, 3] cannot be");
  refuses([&] { matmul(a, Tensor({3, 3}, DType::float16), y); }, "must have one type");
  refuses([&] { matmul(Tensor({2, 3}, DType::int32), b, y); }, "int32");
  refuses([&] { matmul(Tensor({}), b, y); }, "at least one dimension");
  refuses([&] { matmul(Tensor({2, 2, 3}), Tensor({3, 3, 3}), y); }, "do not broadcast");
  refuses([&] { matmul(a, b, Tensor({3, 2})); }, "[2, 3]");
  refuses([&] { matmul(a, b, a); }, "output");
  refuses([&] { assign(y, matmul(a, b) + b); }, "do not broadcast to the product's");
  refuses([&] { assign(y, matmul(a, b) + matmul(a, Tensor({3, 3}))); }, "only one matmul");
}

}  // namespace
}  // namespace tiletune::test

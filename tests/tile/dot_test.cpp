// What matmul's own tests do not reach of <tiletune/dot.cuh>.

#include "tests/support/tensors.h"

namespace tiletune::test {
namespace {

class Dots : public Fresh {
 protected:
  Dots() { restart(Mode::default_plan); }

  /// Runs `body` in one block, with the parameters `x` and `y`.
  static void run(const std::string& body, const TensorView& x, const TensorView& y,
                  const Operand& first = Operand::argument(0),
                  const Operand& second = Operand::argument(1)) {
    const auto plan = [&](const Config&, const Problem&) {
      return Plan{.launches = {{.entry = "snippet",
                                .config = {{"threads", 128}},
                                .block = first.tile ? 160 : 128,
                                .shared_bytes = 40960,
                                .operands = {{first, second}}}}};
    };
    const Kernel kernel(
        {.name = "snippet",
         .source = "#include <tiletune/dot.cuh>\nusing namespace tiletune;\n"
                   "template <class Config, class X, class Y> __global__ void "
                   "snippet(const __grid_constant__ X x, const __grid_constant__ Y y) {\n" +
                   body + "\n}",
         .algorithms = {{.plan = plan}}});
    kernel(Stream{}, in(x), out(y));
  }

  /// Of a square matrix.
  static std::vector<double> squared(const std::vector<double>& x, int size) {
    std::vector<double> y(x.size());
    for (int n = 0; n < size * size * size; ++n)
      y[n / size] += x[n / size / size * size + n % size] * x[n % size * size + n / size % size];
    return y;
  }

  static bool has_engine() { return !on_gpu() || gpu_under_test().sm >= 90; }
};

TEST_F(Dots, PlainArithmeticTakes16BitFloatsAsOlderGpusNeed) {
  const std::vector<double> values = random_integers(32 * 32, 5);
  const Array y({32, 32}, DType::float32);
  run(R"(
  struct Stage { SharedTile<bfloat16, 32, 32> a; SharedTile<bfloat16, 32, 32, true> b; };
  const auto tile = DotTile<Config, 32, 32>::at(0, 0);
  auto sum = full(tile, 0.0f);
  pipeline<Stage, 2>(1, [&](Stage& s, int) { copy_async<128>(s.a, x, 0, 0); copy_async<128>(s.b, x, 0, 0); },
                     [&](const Stage& s) {
    for (int k = 0; k < 32; k += 16)
      detail::dot_plain(detail::Factor<decltype(s.a), true>{s.a}, detail::Factor<decltype(s.b), false>{s.b}, sum, k);
  });
  store(y, tile, sum);)",
      Array({32, 32}, DType::bfloat16, values), y);
  EXPECT_EQ(y.read(), squared(values, 32));
}

TEST_F(Dots, TheEngineAndSharedTilesAgreeOnEverySwizzle) {
  if (!has_engine()) GTEST_SKIP() << "it needs sm_90";
  for (const auto& [dtype, cols, strides] : {std::tuple{DType::uint8, 32, Strides::contiguous},
                                             {DType::int16, 32, Strides::contiguous},
                                             {DType::float64, 48, Strides::reversed}}) {
    const std::vector<double> values = random_integers(24 * 16, 100);
    const Array y({32, cols}, DType::float32);
    run(R"(
  using Tile = typename X::Tile;
  Ring<Tile, 1, 128> ring(aligned_shared<Tile[1]>());
  if (ring.is_consumer()) {
    const Tile& tile = ring.acquire();
    for (int n = thread_id(); n < Tile::rows * Tile::cols; n += 128)
      y(n / Tile::cols, n % Tile::cols) = tile(n / Tile::cols, n % Tile::cols);
  } else if (ring.is_producer()) {
    ring.fill([&](Tile& tile, Arrival arrival) { x.load(tile, arrival, 0, 0); });
  })",
        Array({24, 16}, dtype, values, strides), y, Operand::argument(0).as_tensor_map(32, cols));
    std::vector<double> expected(y.numel());
    for (int n = 0; n < 24 * 16; ++n) expected[n / 16 * cols + n % 16] = values[n];
    EXPECT_EQ(y.read(), expected) << name_of(dtype);
  }
}

TEST_F(Dots, TheTutorialsKernelForHopperIsRight) {
  if (on_gpu() && gpu_under_test().sm != 90) GTEST_SKIP() << "it needs sm_90";
  const std::string page = read_file(TILETUNE_SOURCE_DIR "/docs/matmul-tutorial.md");
  const std::size_t start = page.rfind("template <class Config");
  const auto plan = [](const Config& c, const Problem&) {
    return Plan{.launches = {{.entry = "multiply",
                              .config = c,
                              .grid = {3, 3},
                              .block = 160,
                              .shared_bytes = 2 * 128 * 64 * 2 + 1024,
                              .operands = {{Operand::argument(0).as_tensor_map(64, 64),
                                            Operand::argument(1).as_tensor_map(64, 64),
                                            Operand::argument(2)}}}}};
  };
  const Kernel kernel(
      {.name = "multiply",
       .source = "#include <tiletune/dot.cuh>\nusing namespace tiletune;\n" +
                 page.substr(start, page.rfind("```") - start),
       .algorithms = {
           {.space = {{"rows", {64}}, {"cols", {64}}, {"stages", {2}}, {"threads", {128}}},
            .plan = plan}}});
  const std::vector<double> values = random_integers(136 * 136, 3);
  const Array x({136, 136}, DType::bfloat16, values);
  const Array y({136, 136}, DType::float32);
  kernel(Stream{}, in(x), in(x), out(y));
  EXPECT_EQ(y.read(), squared(values, 136));
}

TEST_F(Dots, WhatCannotBeMappedIsRefusedWithTheReason) {
  const auto refusal = [](const TensorView& x, std::int64_t rows, std::int64_t cols) {
    return error_of(
        [&] { run("", x, Tensor({1}), Operand::argument(0).as_tensor_map(rows, cols)); });
  };
  EXPECT_THAT(refusal(Tensor({8, 7}), 8, 8),
              HasSubstr("strides [7, 1] and alignment 4 cannot have"));
  EXPECT_THAT(refusal(Tensor({64}), 8, 8), HasSubstr("cannot have a tensor map"));
  EXPECT_THAT(refusal(Tensor({8, 8}), 8, 12), HasSubstr("8 lines of 48 bytes"));
  EXPECT_THAT(refusal(Tensor({8, 8}), 512, 8), HasSubstr("512 lines"));
}

TEST_F(Dots, TheEmulatorSaysHowMuchSharedMemoryIsMissing) {
  if (on_gpu()) GTEST_SKIP() << "on a GPU it is a fault";
  for (const char* body : {"pipeline<float[4096], 3>(1, [](auto&, int) {}, [](auto&) {});",
                           "aligned_shared<char[48128]>();"}) {
    EXPECT_THAT(error_of([&] { run(body, Tensor({1}), Tensor({1})); }),
                HasSubstr("needs 49152 bytes of shared memory, and shared_bytes is 40960"));
  }
}

TEST_F(Dots, TheEmulatorShowsAMissingWaitAndAStageThatIsNeverFilled) {
  if (on_gpu()) GTEST_SKIP() << "on a GPU these are a race and a hang";
  const std::vector<double> values = random_integers(64 * 64, 3);
  const Array x({64, 64}, DType::float16, values);
  const auto result = [&](const std::string& wait, const std::string& load) {
    const Array y({64, 64}, DType::float32);
    run(R"(
  using Tile = typename X::Tile;
  Ring<Tile, 1, 128> ring(aligned_shared<Tile[1]>());
  if (ring.is_consumer()) {
    const auto tile = WarpgroupTile<Config, 64, 64>::at(0, 0);
    auto sum = full(tile, 0.0f);
    const Tile& a = ring.acquire();
    dot_async(a, a, sum);)" +
            wait + R"(
    store(y, tile, sum);
  } else if (ring.is_producer()) {
    ring.fill([&](Tile& tile, Arrival arrival) {)" +
            load + "}); }",
        x, y, Operand::argument(0).as_tensor_map(64, 64));
    return y.read();
  };
  const std::string load = "x.load(tile, arrival, 0, 0);";
  EXPECT_EQ(result("wait_for_dots(sum);", load), squared(values, 64));
  EXPECT_THAT(result("wait_for_dots<1>(sum);", load), Each(0));
  EXPECT_THAT(error_of([&] { result("", ""); }), HasSubstr("for ever"));
}

}  // namespace
}  // namespace tiletune::test

// Scans, and the collectives that span blocks.

#include <random>

#include "tests/support/tensors.h"

namespace tiletune::test {
namespace {

// Each value stands for the map h -> 3h + value. Composing them is associative and not commutative.
constexpr const char* chains_source = R"(
#include <tiletune/tile.cuh>
using namespace tiletune;

struct Step { unsigned scale, offset; };
struct Then {
  Step operator()(Step a, Step b) const { return {a.scale * b.scale, a.offset * b.scale + b.offset}; }
};
auto steps(const auto& values) { return map([](unsigned v) { return Step{3, v}; }, values); }
auto offsets(const auto& values) { return map([](Step step) { return step.offset; }, values); }

template <class Config>
__global__ void __launch_bounds__(Config::threads) in_a_tile(Input<2> auto x, Output<2> auto y, Output<1> auto ends) {
  const auto tile = DealtTile<Config, Config::rows, Config::cols, Config::across, Config::stacked>::at(0, 0);
  const auto [values, totals] = scan<Config::axis>(steps(load(x, tile)), Then{}, Step{1, 0});
  store(y, tile, offsets(values));
  if constexpr (Config::axis == 1) store(ends, tile.rows(), offsets(totals));
  if constexpr (Config::axis == 0) store(ends, tile.cols(), offsets(totals));
}

template <class Config>
__global__ void in_a_cluster(Input<1> auto x, Output<1> auto y, Output<1> auto ends) {
  Cluster<Config::blocks> cluster;
  __shared__ int rank;
  rank = cluster.rank();
  const auto tile = Tile<Config, 100>::at(program_id());
  const auto own = scan(steps(load(x, tile)), Then{}, Step{1, 0});
  store(y, tile, offsets(map(Then{}, cluster.scan(own.totals, Then{}, Step{1, 0}), own.values)));
  const Step whole = cluster.reduce(own.totals, Then{});
  if (thread_id() == 0) ends(program_id()) = whole.offset + rank;
}

template <class Config>
__global__ void in_a_grid(Input<1> auto x, Output<1> auto y, Output<1> auto posts) {
  const int n = program_id();
  const Step before = look_back(posts.data, n, program_count(), Step{3, x(n)}, Then{}, Step{1, 0});
  if (thread_id() == n % Config::threads) y(n) = 3 * before.offset + x(n);
})";

class Scans : public Fresh, public ::testing::WithParamInterface<int> {
 protected:
  Scans() { restart(Mode::default_plan); }

  static void launch(const Launch& only, const auto&... arguments) {
    const Kernel kernel({.name = "chains",
                         .source = chains_source,
                         .algorithms = {{.plan = [&](const Config&, const Problem&) {
                           return Plan{.launches = {only}};
                         }}}});
    kernel({}, arguments...);
  }

  static Tensor random_steps(const Dims& sizes) {
    return tensor_of(sizes, DType::uint32,
                     random_integers(TensorView(nullptr, DType::uint32, sizes).numel(), 1000));
  }

  /// Runs the chain through `count` of the values, `stride` apart, and returns where it ends.
  static unsigned follow(unsigned* first, std::int64_t count, std::int64_t stride = 1) {
    for (std::int64_t i = 1; i < count; ++i) first[i * stride] += 3 * first[(i - 1) * stride];
    return first[(count - 1) * stride];
  }
};

TEST_P(Scans, KeepTheirOrderAlongEitherAxisOfAnyTile) {
  std::mt19937 random(GetParam());
  const auto pick = [&](std::initializer_list<std::int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const std::int64_t axis = GetParam() % 2;
  const std::int64_t threads = pick({32, 128, 256});
  const std::int64_t across = std::min(threads, pick({1, 4, 16, 32, 64, 256}));
  const std::int64_t vec = pick({1, 2});
  const std::int64_t stacked = pick({0, 1});
  const std::int64_t rows = threads / across * pick({2, 3}) - (1 - stacked);
  const std::int64_t cols = vec * (2 * across - pick({0, 1}));

  const Tensor x = random_steps({rows, cols});
  std::vector<unsigned> expected = x.read<unsigned>();
  std::vector<unsigned> expected_ends(axis == 1 ? rows : cols);
  for (std::int64_t i = 0; i < std::ssize(expected_ends); ++i)
    expected_ends[i] =
        axis == 1 ? follow(&expected[i * cols], cols) : follow(&expected[i], rows, cols);

  const Tensor y(x.sizes(), x.dtype());
  const Tensor ends({std::ssize(expected_ends)}, x.dtype());
  const Config config{{"threads", threads}, {"vec", vec},         {"rows", rows}, {"cols", cols},
                      {"across", across},   {"stacked", stacked}, {"axis", axis}};
  launch({"in_a_tile", config}, in(x), out(y), out(ends));
  EXPECT_EQ(y.read<unsigned>(), expected) << to_string(config);
  EXPECT_EQ(ends.read<unsigned>(), expected_ends) << to_string(config);
}

INSTANTIATE_TEST_SUITE_P(Seeds, Scans, ::testing::Range(0, 10));

using ScansOverBlocks = Scans;

TEST_F(ScansOverBlocks, AClusterScansAndThenReduces) {
  if (gpu_under_test().cluster_blocks == 1) GTEST_SKIP() << "it needs clusters";
  const Tensor x = random_steps({600});
  std::vector<unsigned> expected = x.read<unsigned>();
  const unsigned first = follow(expected.data(), 300);
  const unsigned second = follow(&expected[300], 300);

  const Tensor y({600}, x.dtype());
  const Tensor ends({6}, x.dtype());
  launch({.entry = "in_a_cluster",
          .config = {{"threads", 64}, {"blocks", 3}},
          .grid = 6,
          .cluster = 3},
         in(x), out(y), out(ends));
  EXPECT_EQ(y.read<unsigned>(), expected);
  EXPECT_THAT(ends.read<unsigned>(),
              ElementsAre(first, first + 1, first + 2, second, second + 1, second + 2));
}

TEST_F(ScansOverBlocks, LookingBackClimbsSeveralLevels) {
  const std::int64_t blocks = coverage() == Coverage::every_candidate ? 70000 : 2100;
  const Tensor x = random_steps({blocks});
  std::vector<unsigned> expected = x.read<unsigned>();
  follow(expected.data(), blocks);

  const Tensor y({blocks}, x.dtype());
  const Tensor posts = tensor_of({4 * blocks}, DType::int64, std::vector(4 * blocks, 0));
  launch({"in_a_grid", {{"threads", 128}}, blocks}, in(x), out(y), inout(posts));
  EXPECT_EQ(y.read<unsigned>(), expected);
}

}  // namespace
}  // namespace tiletune::test

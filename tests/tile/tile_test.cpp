#include <cmath>
#include <random>

#include "tests/support/fixture.h"

namespace tiletune::test {
namespace {

/// A matrix with any strides, somewhere in a larger allocation.
struct Matrix {
  Matrix(DType dtype, const Dims& sizes, const Dims& strides, std::int64_t offset)
      : storage({offset + sizes[0] * strides[0] + sizes[1] * strides[1] + 1}, dtype),
        view(storage.as_strided(sizes, strides, offset)),
        first(offset) {}

  std::size_t place(std::int64_t i, std::int64_t j) const {
    return first + i * view.stride(0) + j * view.stride(1);
  }

  Tensor storage;
  TensorView view;
  std::int64_t first;
};

constexpr const char* survey_source = R"(
#include <tiletune/tile.cuh>
using namespace tiletune;

template <class Config>
__global__ void __launch_bounds__(Config::threads)
    survey(Input<2> auto x, Input<1> auto bias, Output<2> auto y, Output<2> auto row_sums,
           Output<2> auto col_maxima, Output<2> auto minima) {
  const auto tile = Tile<Config, Config::rows, Config::cols>::at(program_id(0), program_id(1));
  const auto v = load<float>(x, tile);
  const auto above = coordinates<0>(tile) < coordinates<1>(tile);
  store(y, tile, where(above, v + load(bias, tile.cols()), -v));
  store(row_sums[program_id(1)], tile.rows(), sum<1>(v));
  store(col_maxima[program_id(0)], tile.cols(), max<0>(load(x, tile, -100)));
  const auto least = min(load(x, tile, 100));
  if (thread_id() == 0) minima(program_id(0), program_id(1)) = least;
})";

/// Takes a seed. Every value is a small integer, so that all results are exact in every type.
class RandomTiles : public Fresh, public ::testing::WithParamInterface<int> {
 protected:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  std::vector<double> small_integers(std::int64_t count) {
    std::vector<double> values(count);
    for (double& value : values) value = static_cast<double>(random_() % 101) - 50;
    return values;
  }

  Matrix random_matrix(const Dims& sizes, bool may_broadcast) {
    const std::int64_t padded = ceil_div(sizes[1], 16) * 16;
    const std::array<Dims, 7> layouts{{{sizes[1], 1},
                                       {padded, 1},
                                       {padded, 1},
                                       {1, sizes[0]},
                                       {2 * sizes[1], 2},
                                       {0, 1},
                                       {1, 0}}};
    return {pick({DType::float32, DType::float16, DType::bfloat16, DType::float64, DType::int8,
                  DType::int64}),
            sizes, layouts[random_() % (may_broadcast ? 7 : 5)], pick({0, 0, 0, 1, 2, 4})};
  }

  std::mt19937 random_{static_cast<unsigned>(GetParam())};
};

TEST_P(RandomTiles, LoadStoreBroadcastAndReduceAsPlainLoopsDo) {
  const std::int64_t tile_rows = pick({1, 2, 3, 8, 16});
  const std::int64_t tile_cols = pick({1, 4, 16, 24, 64, 256, 384});
  const std::int64_t rows = pick({tile_rows, 2 * tile_rows - 1, 2 * tile_rows + 1});
  const std::int64_t cols = pick({tile_cols, 2 * tile_cols - 1, 2 * tile_cols + 1, tile_cols + 8});
  const std::int64_t down = ceil_div(rows, tile_rows);
  const std::int64_t across = ceil_div(cols, tile_cols);
  const Kernel survey({
      .source = survey_source,
      .entry = "survey",
      .space = {{"threads", {32, 128, 512}}, {"vec", {1, 2, 8}}},
      .valid = [&](const Config& c,
                   const Problem&) { return tile_rows * tile_cols <= 32 * c["threads"]; },
      .constants = [&](const Config&,
                       const Problem&) { return Config{{"rows", tile_rows}, {"cols", tile_cols}}; },
      .grid = [&](const Config&, const Problem&) { return Dim3{down, across}; },
  });

  const Matrix x = random_matrix({rows, cols}, true);
  const Matrix y = random_matrix({rows, cols}, false);
  const std::vector<double> xs = small_integers(x.storage.numel());
  const std::vector<double> biases = small_integers(cols);
  x.storage.write(xs);
  const Tensor bias = tensor_of({cols}, DType::float32, biases);

  const std::vector<double> untouched(y.storage.numel(), 111);
  std::vector<double> expected_y = untouched;
  std::vector<double> expected_sums(across * rows, 0);
  std::vector<double> expected_maxima(down * cols, -100);
  std::vector<double> expected_minima(down * across, 100);
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < cols; ++j) {
      const double value = xs[x.place(i, j)];
      expected_y[y.place(i, j)] = i < j ? value + biases[j] : -value;
      expected_sums[j / tile_cols * rows + i] += value;
      double& maximum = expected_maxima[i / tile_rows * cols + j];
      double& minimum = expected_minima[i / tile_rows * across + j / tile_cols];
      maximum = std::max(maximum, value);
      minimum = std::min(minimum, value);
    }
  }

  const Tensor sums({across, rows});
  const Tensor maxima({down, cols});
  const Tensor minima({down, across});
  for_each_candidate(
      [&] {
        y.storage.write(untouched);
        for (const Tensor& result : {sums, maxima, minima})
          result.write(std::vector<double>(result.numel(), NAN));
        survey({}, in(x.view), in(bias), out(y.view), out(sums), out(maxima), out(minima));
      },
      [&](const std::string& candidate) {
        SCOPED_TRACE(candidate + " on tiles of " + to_string(Dims{tile_rows, tile_cols}));
        EXPECT_TRUE(all_close(y.storage.read<double>(), expected_y, 0));
        EXPECT_TRUE(all_close(sums.read<double>(), expected_sums, 0));
        EXPECT_TRUE(all_close(maxima.read<double>(), expected_maxima, 0));
        EXPECT_TRUE(all_close(minima.read<double>(), expected_minima, 0));
      },
      coverage());
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomTiles, ::testing::Range(0, 16));

}  // namespace
}  // namespace tiletune::test

// A matmul of your own on the tensor cores. docs/matmul-tutorial.md walks through it.

#include <tiletune/tiletune.h>

#include <algorithm>
#include <iostream>

using namespace tiletune;

constexpr const char* source = R"(
#include <tiletune/dot.cuh>
using namespace tiletune;

template <class Config, Input<2> A, Input<2> B>
__global__ void __launch_bounds__(Config::threads) multiply(A a, B b, Output<2> auto c) {
  struct Stage {
    SharedTileFor<A, Config::rows, Config::depth> a;
    SharedTileFor<B, Config::depth, Config::cols> b;
  };
  const auto [row, col] = grouped(program_id(), ceil_div(c.size(0), Config::rows),
                                  ceil_div(c.size(1), Config::cols), 8);
  const auto tile = DotTile<Config, Config::rows, Config::cols>::at(row, col);

  auto sum = full(tile, 0.0f);
  pipeline<Stage, Config::stages>(
      ceil_div(a.size(1), Config::depth),
      [&](Stage& stage, int step) {
        copy_async<Config::threads>(stage.a, a, tile.first_row, step * Config::depth);
        copy_async<Config::threads>(stage.b, b, step * Config::depth, tile.first_col);
      },
      [&](const Stage& stage) { dot(stage.a, stage.b, sum); });
  store(c, tile, sum);
})";

int main() try {
  const Kernel multiply({
      .source = source,
      .entry = "multiply",
      .space = {{"rows", {64, 128}},
                {"cols", {64, 128, 256}},
                {"depth", {32, 64}},
                {"stages", {2, 3, 4}, 3},
                {"threads", {128, 256}}},
      .valid = [](const Config& c,
                  const Problem&) { return c["rows"] * c["cols"] <= 128 * c["threads"]; },
      .grid =
          [](const Config& c, const Problem& p) {
            return ceil_div(p.size(2, 0), c["rows"]) * ceil_div(p.size(2, 1), c["cols"]);
          },
      .shared_bytes =
          [](const Config& c, const Problem& p) {
            return c["stages"] * (c["rows"] + c["cols"]) * c["depth"] * size_of(p.dtype(0));
          },
  });

  const Tensor a({100, 72}, DType::float16);
  const Tensor b({72, 56}, DType::float16);
  const Tensor c({100, 56}, DType::float16);
  a.write(std::vector<float>(a.numel(), 2));
  b.write(std::vector<float>(b.numel(), 0.25));
  multiply(Stream{}, in(a), in(b), out(c));

  const auto right = std::ranges::count(c.read<float>(), 36.0f);
  std::cout << right << " of " << c.numel()
            << " elements are right; candidates timed: " << stats().timed << "\n";
  return right == c.numel() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

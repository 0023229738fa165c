// A kernel of your own: scale each row of a matrix to a given length.

#include <tiletune/tiletune.h>

#include <cmath>
#include <iostream>

using namespace tiletune;

constexpr const char* source = R"(
#include <tiletune/tile.cuh>
using namespace tiletune;

template <class Config>
__global__ void normalize_rows(Input<2> auto x, Output<2> auto y, float length) {
  const auto tile = Tile<Config, Config::rows, Config::cols>::at(program_id(), 0);
  const auto v = load(x, tile);
  store(y, tile, v * length * rsqrt(sum<1>(v * v)));
})";

int main() try {
  const Kernel normalize_rows({
      .source = source,
      .entry = "normalize_rows",
      .space = {{"threads", {128, 256, 512}}, {"vec", {1, 2, 4}, 4}, {"rows", {1, 2, 4, 8}}},
      .valid = [](const Config& c,
                  const Problem& p) { return c["rows"] * p.size(0, 1) <= c["threads"] * 32; },
      .constants =
          [](const Config&, const Problem& p) {
            return Config{{"cols", next_power_of_two(p.size(0, 1))}};
          },
      .grid = [](const Config& c, const Problem& p) { return ceil_div(p.size(0, 0), c["rows"]); },
  });

  const Tensor x({256, 900});
  const Tensor y({256, 900});
  x.write(std::vector<float>(x.numel(), 2));

  // The first call tunes. Later calls, in this run and the next, only launch.
  normalize_rows(Stream{}, in(x), out(y), 3.0);

  const float last = y.read<float>().back();
  std::cout << "each element is " << last << "; candidates timed: " << stats().timed << "\n";
  return std::abs(last - 0.1f) < 1e-6 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

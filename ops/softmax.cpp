#include "ops/checks.h"
#include "tiletune/kernel.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace {

// More would spill registers in a block of 1,024 threads.
constexpr std::int64_t max_per_thread = 32;
constexpr std::int64_t max_cols = 1024 * max_per_thread;

std::int64_t tile_cols(const Problem& p) { return next_power_of_two(p.size(0, 1)); }

std::int64_t widest_vec(const Problem& p) {
  return std::min<std::int64_t>(std::min(p.alignment(0), p.alignment(1)) / size_of(p.dtype(0)),
                                tile_cols(p));
}

bool fits(const Config& c, const Problem& p) {
  const std::int64_t elements = c["rows"] * tile_cols(p);
  const bool has_idle_warps = c["threads"] > std::max<std::int64_t>(elements / c["vec"], 32);
  const bool is_tiny = c["threads"] < 128 && c["rows"] < p.size(0, 0);
  return c["vec"] <= widest_vec(p) && 2 * c["vec"] >= widest_vec(p) && !has_idle_warps &&
         !is_tiny && elements <= c["threads"] * max_per_thread &&
         c["rows"] <= next_power_of_two(p.size(0, 0));
}

/// About 16 elements for each thread, in blocks of at least 256.
Config usual(const Problem& p) {
  const std::int64_t threads = std::max<std::int64_t>(tile_cols(p) / 16, 256);
  return {{"threads", threads}, {"vec", widest_vec(p)}, {"rows", threads * 16 / tile_cols(p)}};
}

KernelSpec softmax_spec() {
  return {
      .name = "softmax",
      .source = "#include <tiletune/softmax.cuh>",
      .options = {"--minimal"},
      .entry = "tiletune::softmax_rows",
      .space = {{"threads", {32, 64, 128, 256, 512, 1024}},
                {"vec", {1, 2, 4, 8}},
                {"rows", {1, 2, 4, 8, 16, 32, 64, 128, 256}}},
      .valid = fits,
      .prefer = usual,
      .constants = [](const Config&, const Problem& p) { return Config{{"cols", tile_cols(p)}}; },
      .grid = [](const Config& c, const Problem& p) { return ceil_div(p.size(0, 0), c["rows"]); },
      .borrow = true,
  };
}

}  // namespace

void softmax(const TensorView& input, int dim, const TensorView& output, Stream stream) {
  constexpr ops::Checks check("softmax");
  check.is_single_or_half("input", input);
  check.matches_input("output", output, input);
  if (check.dimension(dim, input) < input.rank() - 1) {
    check.fail("dim is {}, and only the last dimension of {} is supported", dim,
               to_string(input.sizes()));
  }
  check.is_contiguous("input", input);
  check.is_contiguous("output", output);
  check.is_apart_or_same(output, "input", input);
  if (input.numel() == 0) return;

  const std::int64_t cols = input.rank() == 0 ? 1 : input.size(-1);
  if (cols > max_cols)
    check.fail("rows have {} elements, and at most {} are supported", cols, max_cols);
  const auto as_rows = [&](const TensorView& tensor) {
    return tensor.as_strided({tensor.numel() / cols, cols}, {cols, 1});
  };

  static const Kernel& kernel = *new Kernel(softmax_spec());
  kernel(stream, in(as_rows(input)), out(as_rows(output)));
}

}  // namespace tiletune

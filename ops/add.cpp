#include "ops/checks.h"
#include "tiletune/kernel.h"
#include "tiletune/ops.h"

namespace tiletune {
namespace {

std::int64_t widest_flat_vec(const Problem& p) {
  return std::min({p.alignment(0), p.alignment(1), p.alignment(2)}) / size_of(p.dtype(0));
}

KernelSpec add_spec() {
  return {
      .name = "add",
      .source = "#include <tiletune/add.cuh>",
      .entry = "tiletune::add",
      .space = {{"threads", {128, 256, 512, 1024}, 256},
                {"vec", {1, 2, 4, 8}},
                {"vectors", {1, 2, 4}}},
      .valid =
          [](const Config& c, const Problem& p) {
            return c["vec"] <= widest_flat_vec(p) && 2 * c["vec"] >= widest_flat_vec(p);
          },
      .prefer =
          [](const Problem& p) {
            return Config{{"vec", widest_flat_vec(p)}, {"vectors", 4 / widest_flat_vec(p)}};
          },
      .grid =
          [](const Config& c, const Problem& p) {
            return ceil_div(p.numel(0), c["threads"] * c["vec"] * c["vectors"]);
          },
      .borrow = true,
  };
}

TensorView flat(const TensorView& tensor) { return tensor.as_strided({tensor.numel()}, {1}); }

}  // namespace

void add(const TensorView& input, const TensorView& other, const TensorView& output,
         Stream stream) {
  constexpr ops::Checks check("add");
  check.is_single_or_half("input", input);
  check.matches_input("other", other, input);
  check.matches_input("output", output, input);
  check.is_contiguous("input", input);
  check.is_contiguous("other", other);
  check.is_contiguous("output", output);
  check.is_apart_or_same(output, "input", input);
  check.is_apart_or_same(output, "other", other);
  if (input.numel() == 0) return;

  static const Kernel& kernel = *new Kernel(add_spec());
  kernel(stream, in(flat(input)), in(flat(other)), out(flat(output)));
}

}  // namespace tiletune

#pragma once

#include <string>

#include "tiletune/tiletune.h"

namespace tiletune::test {

/// Runs `body` as a kernel of 64-thread blocks, with the 1-D views `x` and `y`, and with `tile`
/// over 256 elements.
inline void run_snippet(const std::string& body, const TensorView& x, const TensorView& y) {
  const Kernel kernel({
      .source =
          "#include <tiletune/tile.cuh>\nusing namespace tiletune;\n"
          "template <class Config> __global__ void snippet(Input<1> auto x, Output<1> auto y) {\n"
          "const auto tile = Tile<Config, 256>::at(program_id());\n" +
          body + "\n}",
      .entry = "snippet",
      .space = {{"threads", {64}}, {"vec", {4}}},
      .grid = [](const Config&, const Problem& p) { return ceil_div(p.numel(0), 256); },
      .shared_bytes = [](const Config&, const Problem&) { return 256; },
  });
  Stream untuned;
  untuned.deterministic = true;
  kernel(untuned, in(x), out(y));
}

}  // namespace tiletune::test

// The rules of ops/lines/, on GPUs and at sizes that the emulator cannot run.

#include <cmath>
#include <random>

#include "tests/support/fixture.h"
#include "tests/support/imagined.h"
#include "tuner/dispatch/dispatch.h"
#include "tuner/kernel/space.h"

namespace tiletune::test {
namespace {

using LineRules = Fresh;

TEST_F(LineRules, GiveEveryShapeADefaultThatUsesTheGpu) {
  restart([](Settings& s) { s.device = Backend::emulator; });
  std::mt19937 random(1);
  const auto size_up_to = [&](double bits) {
    const std::int64_t size = random_size(random, bits);
    return random() % 2 == 0 ? size : next_power_of_two(size);
  };
  for (int round = 0; round < 400; ++round) {
    const std::int64_t rows = size_up_to(32);
    const Dims sizes{rows, size_up_to(34 - std::log2(static_cast<double>(rows)))};
    const int dim = static_cast<int>(random() % 2);
    const auto dtype = static_cast<DType>(static_cast<int>(DType::float16) + random() % 4);
    const int sm = random() % 2 == 0 ? 80 : 90;
    const Gpu gpu = imagined_gpu(sm, 0);
    const TensorView x = imagined_tensor(1, dtype, sizes);
    const TensorView y = imagined_tensor(2, dtype, sizes);
    const auto calls = [&] {
      if (round % 5 == 0) sum(x, {dim}, imagined_tensor(2, dtype, {sizes[1 - dim]}));
      if (round % 5 == 1) softmax(x, dim, y);
      if (round % 5 == 2) cumsum(x, dim, y);
      if (round % 5 == 3) layer_norm(x, {sizes[1]}, {}, {}, 0, y);
      if (round % 10 == 3) assign(y, dropout(x, 0.5, 0, 0));
      if (round % 10 == 8) assign(y, row_softmax(x));
      if (round % 5 == 4)
        rms_norm_backward(x, x, {sizes[1]}, {},
                          imagined_tensor(3, std::max(dtype, DType::float32), {rows}),
                          {y, imagined_tensor(4, dtype, {sizes[1]})});
    };
    detail::intercept(calls, [&](const detail::Call& call) {
      const detail::Space space(call, gpu);
      const detail::Candidate chosen = space.default_candidate();
      const Launch launch = space.plan(chosen).launches[0];
      SCOPED_TRACE(call.definition.spec.name + " of " + std::string(name_of(dtype)) +
                   to_string(sizes) + " along " + std::to_string(dim) + " on sm_" +
                   std::to_string(sm) + ": " + space.name(chosen));
      if (x.numel() < 1 << 24) return;
      EXPECT_GE(launch.grid.x, gpu.sm_count / 2);
      // At least a quarter of a tile is data, and a thread has at least 4 places in it.
      EXPECT_LE(launch.grid.x * launch.config["rows"] * launch.config["cols"], 4 * x.numel());
      EXPECT_GE(launch.config["rows"] * launch.config["cols"], 4 * launch.config["threads"]);
    });
  }
}

}  // namespace
}  // namespace tiletune::test

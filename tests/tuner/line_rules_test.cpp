// The rules of ops/lines/, on GPUs and at sizes that the emulator cannot run.

#include <bit>
#include <cmath>
#include <random>

#include "tests/support/fixture.h"
#include "tuner/dispatch.h"
#include "tuner/space.h"

namespace tiletune::test {
namespace {

using LineRules = Fresh;

TEST_F(LineRules, GiveEveryShapeADefaultThatUsesTheGpu) {
  restart([](Settings& s) { s.device = Backend::emulator; });
  std::mt19937 random(1);
  const auto size_up_to = [&](double bits) {
    const auto size =
        static_cast<std::int64_t>(std::exp2(std::uniform_real_distribution(0.0, bits)(random)));
    return random() % 2 == 0 ? size : next_power_of_two(size);
  };
  for (int round = 0; round < 400; ++round) {
    const std::int64_t rows = size_up_to(32);
    const Dims sizes{rows, size_up_to(34 - std::log2(static_cast<double>(rows)))};
    const int dim = static_cast<int>(random() % 2);
    const auto dtype = static_cast<DType>(static_cast<int>(DType::float16) + random() % 4);
    const int sm = random() % 2 == 0 ? 80 : 90;
    const Gpu gpu{.name = "any", .sm = sm, .sm_count = 132, .cluster_blocks = sm >= 90 ? 8 : 1};

    // Nothing is launched, so the addresses need only be far apart.
    const auto tensor = [&](std::uintptr_t number, const Dims& its_sizes, DType its_type) {
      return TensorView(std::bit_cast<void*>(number << 40), its_type, its_sizes);
    };
    const TensorView x = tensor(1, sizes, dtype);
    const TensorView y = tensor(2, sizes, dtype);
    const auto calls = [&] {
      if (round % 5 == 0) sum(x, {dim}, tensor(2, {sizes[1 - dim]}, dtype));
      if (round % 5 == 1) softmax(x, dim, y);
      if (round % 5 == 2) cumsum(x, dim, y);
      if (round % 5 == 3) layer_norm(x, {sizes[1]}, {}, {}, 0, y);
      if (round % 5 == 4)
        rms_norm_backward(x, x, {sizes[1]}, {}, tensor(3, {rows}, std::max(dtype, DType::float32)),
                          {y, tensor(4, {sizes[1]}, dtype)});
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

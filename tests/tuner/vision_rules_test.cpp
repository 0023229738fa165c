// The layers of vision models, at the sizes of real ones, as Hopper compiles them.

#include "tests/support/fixture.h"
#include "tests/support/imagined.h"
#include "tests/support/machine_code.h"
#include "tuner/compile/instance.h"
#include "tuner/cuda/nvrtc.h"
#include "tuner/dispatch/dispatch.h"
#include "tuner/kernel/space.h"

namespace tiletune::test {
namespace {

TensorView image(std::uintptr_t number, const Dims& sizes, DType dtype = DType::bfloat16) {
  return imagined_tensor(number, dtype, sizes)
      .as_strided(sizes, {sizes[1] * sizes[2] * sizes[3], 1, sizes[1] * sizes[3], sizes[1]});
}

/// Compiles the default plan of each kernel that `action` calls, and returns
/// how many HGMMA they hold.
std::int64_t expect_no_spills(const std::function<void()>& action) {
  std::int64_t hgmma = 0;
  detail::intercept(action, [&](const detail::Call& call) {
    const detail::Space space(call, imagined_gpu(90, hopper_shared_bytes));
    const detail::cuda::Nvrtc compiler(90);
    const Plan plan = space.plan(space.default_candidate());
    for (const Launch& launch : plan.launches) {
      const detail::Instance instance(call.definition.source, compiler, launch, plan,
                                      call.arguments);
      const detail::Compilation result =
          compiler.compile(detail::make_program(std::array{&instance}), [] { return false; });
      ASSERT_EQ(result.status, detail::Compilation::Status::ok) << result.log;
      EXPECT_EQ(result.resources[0].spilled_bytes, 0) << launch.entry;
      EXPECT_THAT(result.log, Not(HasSubstr("wgmma")));  // ptxas reports any that it serialises.
      hgmma += std::ranges::count_if(instructions_in(result.image), &Instruction::is_hgmma);
    }
  });
  return hgmma;
}

std::int64_t expect_convolution(const Dims& sizes, const Dims& filters,
                                const ConvolutionOptions& options) {
  const TensorView x = image(1, sizes);
  const TensorView w = image(2, filters);
  const TensorView y = image(3, convolved_sizes(sizes, filters, options));
  return expect_no_spills([&] {
    convolution(x, w, {}, options, y);
    convolution_backward(y, x, w, options, {image(4, sizes), image(5, filters)});
  });
}

class VisionRules : public Fresh {
 protected:
  VisionRules() {
    restart([](Settings& s) { s.device = Backend::emulator; });
  }
};

TEST_F(VisionRules, ADenseConvolutionRunsHgmmaInAllThreePasses) {
  EXPECT_EQ(expect_convolution({64, 256, 14, 14}, {256, 256, 3, 3}, {.padding = {1}}), 12);
}

TEST_F(VisionRules, ALargeDepthwiseFilterFitsTheRegisters) {
  EXPECT_EQ(expect_convolution({64, 192, 28, 28}, {192, 1, 7, 7}, {.padding = {3}, .groups = 192}),
            0);
}

TEST_F(VisionRules, BatchNormAcrossSmallPlanesCompilesWithNoSpills) {
  const auto planes = [](int number) {
    return imagined_tensor(number, DType::bfloat16, {128, 512, 14, 14});
  };
  const TensorView mean = imagined_tensor(5, DType::float32, {512});
  const TensorView rstd = imagined_tensor(6, DType::float32, {512});
  expect_no_spills([&] {
    batch_norm(planes(1), {}, planes(2), mean, rstd);
    batch_norm_backward(planes(2), planes(1), {}, mean, rstd, true, {.input = planes(3)});
  });
}

TEST_F(VisionRules, PoolsNormsAndMediansCompileWithNoSpills) {
  const TensorView x = image(1, {64, 64, 56, 56});
  const TensorView like_x = image(2, x.sizes());
  const TensorView y = image(3, {64, 64, 28, 28});
  const TensorView indices = image(4, y.sizes(), DType::int32);
  const TensorView mean = imagined_tensor(5, DType::float32, {64});
  const TensorView rstd = imagined_tensor(6, DType::float32, {64});
  const PoolWindows windows{.kernel_size = {3}, .stride = {2}, .padding = {1}};
  expect_no_spills([&] {
    max_pool(x, windows, y, indices);
    max_pool_backward(y, indices, windows, like_x);
    avg_pool(x, windows, y);
    lp_pool_backward(y, x, image(7, y.sizes()), 3, windows, like_x);
    batch_norm(x, {}, like_x, mean, rstd);
    batch_norm_backward(like_x, x, {}, mean, rstd, true, {.input = image(7, x.sizes())});
    const TensorView centres = imagined_tensor(5, DType::float32, {64, 8});
    const TensorView scales = imagined_tensor(6, DType::float32, {64, 8});
    group_norm(x, 8, {}, {}, 1e-5, like_x, centres, scales);
    group_norm_backward(like_x, x, {}, centres, scales, {.input = image(7, x.sizes())});
    median(imagined_tensor(1, DType::float32, {64, 5000}), 1, mean,
           imagined_tensor(2, DType::int64, {64}));
  });
}

}  // namespace
}  // namespace tiletune::test

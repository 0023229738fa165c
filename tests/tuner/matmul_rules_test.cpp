
#include <random>

#include "tests/support/fixture.h"
#include "tests/support/imagined.h"
#include "tests/support/machine_code.h"
#include "tuner/compile/instance.h"
#include "tuner/cuda/nvrtc.h"
#include "tuner/dispatch/dispatch.h"
#include "tuner/kernel/space.h"

namespace tiletune::test {
namespace {

class MatmulRules : public Fresh {
 protected:
  MatmulRules() {
    restart([](Settings& s) { s.device = Backend::emulator; });
  }

  static Gpu gpu_of(int sm) { return imagined_gpu(sm, sm == 90 ? hopper_shared_bytes : 65536); }

  static TensorView imagined(std::uintptr_t number, DType dtype, const Dims& sizes,
                             bool is_turned = false) {
    const TensorView plain = imagined_tensor(number, dtype, sizes);
    Dims strides = plain.strides();
    strides[sizes.size() - 2] = 1;
    strides[sizes.size() - 1] = plain.size(-2);
    return is_turned ? plain.as_strided(sizes, strides) : plain;
  }
};

TEST_F(MatmulRules, GiveEveryShapeADefaultAndAReferenceThatCanBeLaunched) {
  std::mt19937 random(1);
  const auto size_up_to = [&](double bits) { return random_size(random, bits); };
  for (int round = 0; round < 2000; ++round) {
    const Dims sizes{round % 3 == 0 ? size_up_to(8) : 1, size_up_to(15), size_up_to(15),
                     size_up_to(16)};
    const DType dtype =
        std::array{DType::float16, DType::bfloat16, DType::float32, DType::float64}[random() % 4];
    const Gpu gpu = gpu_of(std::array{75, 80, 90, 90}[random() % 4]);
    SCOPED_TRACE(std::string(name_of(dtype)) + to_string(sizes) + std::to_string(gpu.sm));
    const TensorView a = imagined(1, dtype, {sizes[0], sizes[1], sizes[3]}, random() % 2 == 0);
    const TensorView b = imagined(2, dtype, {sizes[0], sizes[3], sizes[2]}, random() % 2 == 0);
    const TensorView y = imagined(3, dtype, {sizes[0], sizes[1], sizes[2]});
    detail::intercept(
        [&] { matmul(a, b, y); },
        [&](const detail::Call& call) {
          const detail::Space space(call, gpu);
          const detail::Candidate usual = space.default_candidate();
          const Config preferred = call.definition.spec.algorithms[usual.algorithm]
                                       .prefer(Problem(call.arguments, gpu))
                                       .value();
          for (const auto& [name, value] :
               detail::config_of(usual, call.definition.spec.algorithms[usual.algorithm].space))
            EXPECT_EQ(value, preferred[name]) << name;

          for (const Plan& plan : {space.plan(usual), space.reference_plan().value()}) {
            for (const Launch& launch : plan.launches) {
              EXPECT_LE(launch.shared_bytes + 128, gpu.shared_bytes);
              // This throws if a tensor or a tile cannot be mapped.
              const detail::Instance instance(call.definition.source, call.device.compiler(),
                                              launch, plan, call.arguments);
            }
          }
        });
  }
}

TEST_F(MatmulRules, ABatchTimesOneMatrixIsOneTallProduct) {
  const auto a = imagined(1, DType::float16, {4, 5, 1, 64});
  const auto y = imagined(3, DType::float16, {4, 5, 1, 32});
  std::vector<Dims> seen;
  detail::intercept(
      [&] {
        matmul(a, imagined(2, DType::float16, {64, 32}), y);
        matmul(a, imagined(2, DType::float16, {4, 1, 64, 32}), y);
        matmul(a, imagined(2, DType::float16, {4, 5, 64, 32}), y);
      },
      [&](const detail::Call& call) { seen.push_back(call.arguments[0].tensor.sizes()); });
  EXPECT_THAT(seen, ElementsAre(Dims{20, 64}, Dims{4, 5, 64}, Dims{20, 1, 64}));
}

detail::Compilation compile(const detail::Call& call, const Plan& plan) {
  const detail::cuda::Nvrtc compiler(90);
  const detail::Instance instance(call.definition.source, compiler, plan.launches.at(0), plan,
                                  call.arguments);
  return compiler.compile(detail::make_program(std::array{&instance}), [] { return false; });
}

auto count_hgmma(const std::string& cubin) {
  return std::ranges::count_if(instructions_in(cubin), &Instruction::is_hgmma);
}

TEST_F(MatmulRules, HoppersDefaultRunsHgmmaWithNoSpillsAndNoWaitsBetween) {
  const auto y = imagined(3, DType::bfloat16, {5000, 3000});
  const auto product = [&] {
    assign(y,
           gelu(matmul(imagined(1, y.dtype(), {5000, 2048}), imagined(2, y.dtype(), {2048, 3000})) +
                imagined(4, y.dtype(), {1, 3000})));
  };
  detail::intercept(product, [](const detail::Call& call) {
    const detail::Space space(call, gpu_of(90));
    const detail::Compilation hopper = compile(call, space.plan(space.default_candidate()));
    ASSERT_EQ(hopper.status, detail::Compilation::Status::ok) << hopper.log;
    EXPECT_EQ(count_hgmma(hopper.image), 4);
    EXPECT_EQ(hopper.resources[0].spilled_bytes, 0);
    EXPECT_THAT(hopper.log, Not(HasSubstr("wgmma")));  // ptxas reports any that it serialises.
    EXPECT_EQ(count_hgmma(compile(call, space.reference_plan().value()).image), 0);
  });
}

TEST_F(MatmulRules, HoppersDefaultForFloatsAndDoublesIsARingWithNoSpills) {
  const auto products = [] {
    for (const DType dtype : {DType::float32, DType::float64}) {
      const auto a = imagined(1, dtype, {5000, 2048});
      const auto y = imagined(3, dtype, {5000, 3000});
      matmul(a, imagined(2, dtype, {2048, 3000}), y);
      if (dtype == DType::float32) matmul_tf32(a, imagined(2, dtype, {2048, 3000}, true), y);
    }
    matmul(imagined(1, DType::float32, {64, 65536}), imagined(2, DType::float32, {65536, 64}),
           imagined(3, DType::float32, {64, 64}));
  };
  detail::intercept(products, [](const detail::Call& call) {
    const detail::Space space(call, gpu_of(90));
    const detail::Candidate usual = space.default_candidate();
    EXPECT_EQ(call.definition.spec.algorithms[usual.algorithm].name, "ring");
    const detail::Compilation ring = compile(call, space.plan(usual));
    ASSERT_EQ(ring.status, detail::Compilation::Status::ok) << ring.log;
    EXPECT_EQ(ring.resources[0].spilled_bytes, 0);
    // With fewer, the consumers would wait for registers that the producer does not have to give.
    EXPECT_EQ(ring.resources[0].registers, 168);
  });
}

}  // namespace
}  // namespace tiletune::test

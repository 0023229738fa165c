// Attention's plans at sizes, and on GPUs, that are not there.

#include "tests/support/fixture.h"
#include "tests/support/imagined.h"
#include "tests/support/machine_code.h"
#include "tuner/compile/instance.h"
#include "tuner/cuda/nvrtc.h"
#include "tuner/dispatch/cross_compile.h"
#include "tuner/dispatch/dispatch.h"
#include "tuner/kernel/space.h"

namespace tiletune::test {
namespace {

class AttentionRules : public Fresh {
 protected:
  AttentionRules() {
    restart([](Settings& s) { s.device = Backend::emulator; });
  }

  /// Shows `visit` the calls of both passes.
  static void train(DType dtype, const Dims& queries, std::int64_t keys, std::int64_t value_head,
                    const AttentionOptions& options,
                    const std::function<void(const detail::Call&)>& visit) {
    std::uintptr_t number = 1;
    const auto tensor = [&](std::int64_t length, std::int64_t head) {
      return imagined_tensor(++number, dtype, {queries[0], length, head});
    };
    const TensorView q = tensor(queries[1], queries[2]);
    const TensorView k = tensor(keys, queries[2]);
    const TensorView v = tensor(keys, value_head);
    const TensorView out = tensor(queries[1], value_head);
    const TensorView logsumexp =
        imagined_tensor(++number, DType::float32, {queries[0], queries[1]});
    const auto calls = [&] {
      scaled_dot_product_attention(q, k, v, options, out, logsumexp);
      scaled_dot_product_attention_backward(
          out, q, k, v, options, out, logsumexp,
          {tensor(queries[1], queries[2]), tensor(keys, queries[2]), tensor(keys, value_head)});
    };
    detail::intercept(calls, visit);
  }

  /// The launches of the default plan that multiply.
  static std::vector<detail::Compilation> compile_default(const detail::Call& call, int sm) {
    const detail::Space space(call, detail::typical_gpu("sm_" + std::to_string(sm)));
    const detail::cuda::Nvrtc compiler(sm);
    const Plan plan = space.plan(space.default_candidate());
    std::vector<detail::Compilation> all;
    for (const Launch& launch : plan.launches) {
      if (!launch.entry.ends_with("ward")) continue;
      const detail::Instance instance(call.definition.source, compiler, launch, plan,
                                      call.arguments);
      all.push_back(
          compiler.compile(detail::make_program(std::array{&instance}), [] { return false; }));
      EXPECT_EQ(all.back().status, detail::Compilation::Status::ok) << all.back().log;
    }
    return all;
  }
};

TEST_F(AttentionRules, GiveEveryShapeADefaultAndAReferenceThatCanBeLaunched) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const Gpu gpu =
        detail::typical_gpu(std::array{"sm_75", "sm_86", "sm_90", "sm_90"}[random() % 4]);
    const DType dtype = std::array{DType::float16, DType::bfloat16, DType::float32}[random() % 3];
    const auto head = [&] {
      return 8 * (1 + static_cast<std::int64_t>(random()) %
                          (gpu.sm == 75 && size_of(dtype) > 2 ? 24 : 32));
    };
    const Dims queries{random_size(random, 8), random_size(random, 15), head()};
    const std::int64_t keys = random_size(random, 15);
    AttentionOptions options{.is_causal = round % 3 == 0};
    if (round % 3 == 1)
      options.attn_mask =
          imagined_tensor(1, round % 2 == 0 ? dtype : DType::boolean, {queries[1], keys});
    SCOPED_TRACE("round " + std::to_string(round));
    train(dtype, queries, keys, head(), options, [&](const detail::Call& call) {
      const detail::Space space(call, gpu, round % 5 == 0);
      const detail::Candidate usual = space.default_candidate();
      EXPECT_FALSE(round % 5 == 0 && space.name(usual).starts_with("fused"));
      for (const Plan& plan : {space.plan(usual), space.reference_plan().value()}) {
        for (const Launch& launch : plan.launches) {
          EXPECT_LE(launch.shared_bytes, gpu.shared_bytes);
          // This throws if a tensor or a tile cannot be mapped.
          const detail::Instance instance(call.definition.source, call.device.compiler(), launch,
                                          plan, call.arguments);
        }
      }
    });
  }
}

TEST_F(AttentionRules, HoppersDefaultsRunHgmmaWithNoSpillsAndNoWaitsBetween) {
  std::vector<std::ptrdiff_t> products;
  train(DType::bfloat16, {24, 3000, 128}, 3000, 128, {.is_causal = true},
        [&](const detail::Call& call) {
          for (const detail::Compilation& one : compile_default(call, 90)) {
            EXPECT_EQ(one.resources.at(0).spilled_bytes, 0);
            // The consumers would wait for ever for registers that the block had not been given.
            EXPECT_EQ(one.resources.at(0).registers, 168);
            EXPECT_THAT(one.log, Not(HasSubstr("wgmma")));  // ptxas reports any that it serialises.
            products.push_back(
                std::ranges::count_if(instructions_in(one.image), &Instruction::is_hgmma));
          }
        });
  EXPECT_THAT(products, ElementsAre(32, 32));
}

TEST_F(AttentionRules, ThePortablePlansCompileForOtherGpus) {
  for (const int sm : {75, 120}) {
    train(DType::float16, {24, 16, 16}, 16, 16, {.dropout_p = 0.5},
          [&](const detail::Call& call) { EXPECT_FALSE(compile_default(call, sm).empty()); });
  }
}

}  // namespace
}  // namespace tiletune::test

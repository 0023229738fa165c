// The built-in kernels compile for every generation of GPU. This needs none.

#include "tuner/cuda/nvrtc.h"

#include "tests/support/fixture.h"
#include "tuner/dispatch.h"
#include "tuner/process.h"
#include "tuner/space.h"
#include "tuner/trial/tools.h"

namespace tiletune::test {
namespace {

class Architectures : public Fresh, public ::testing::WithParamInterface<int> {};

TEST_P(Architectures, CompileTheTemplatesWithoutSpills) {
  const detail::cuda::Nvrtc compiler(GetParam());
  int compiled = 0;
  const auto compile = [&](const detail::Call& call) {
    const detail::Space space(call);
    detail::Source source = call.definition.source;
    source.options = {"--minimal", "-Xptxas=--warn-on-spills",
                      "-Xptxas=--warn-on-local-memory-usage", "-Xptxas=--warning-as-error"};
    std::vector<detail::Order> orders{detail::Tools::order()};
    for (const detail::Candidate& start : space.starts())
      orders.push_back({&source, space.plan(start)});
    const auto session = detail::Process::get().session();
    for (const detail::Build& build :
         detail::Builder{compiler, session->store, call.arguments}.build(orders)) {
      EXPECT_TRUE(build.compiled) << build.error.value_or("");
    }
    ++compiled;
  };
  detail::intercept(
      [] {
        for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
          for (const Dims& sizes : {Dims{64, 4096}, Dims{63, 127}}) {
            const Tensor x(sizes, dtype);
            add(x, x, Tensor(sizes, dtype));
            softmax(x, -1, Tensor(sizes, dtype));
            const Tensor y(sizes, dtype);
            assign(y,
                   gelu(x + x.as_strided({sizes[1]}, {1}, 1)) / x.as_strided(sizes, {1, sizes[0]}));
          }
        }
      },
      compile);
  EXPECT_EQ(compiled, 18);
}

INSTANTIATE_TEST_SUITE_P(Sm, Architectures, ::testing::Values(75, 80, 90, 100));

}  // namespace
}  // namespace tiletune::test

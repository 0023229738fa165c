// Kernels that were written without tiletune in mind, and mistakes in describing or calling them.

#include "tests/support/fixture.h"
#include "tests/support/probe.h"

namespace tiletune::test {
namespace {

class ExistingKernel : public Fresh {
 protected:
  static KernelSpec filter(const std::string& first_lines = "") {
    return {
        .source = first_lines + R"(
#include <stdint.h>
#include <cstdint>
#include <float.h>
#include <math.h>
#include <cuda_fp16.h>

#ifndef ITEMS
#define ITEMS 1
#endif

__constant__ float weights[2];
__constant__ float bias = 0.5f;

extern "C" __global__ void filter(const __half* __restrict__ x, float* y, uint32_t n, double gain) {
#pragma unroll
  for (int k = 0; k < ITEMS; ++k) {
    const std::int64_t i = (blockIdx.x * ITEMS + k) * BLOCK + threadIdx.x;
    if (i < n) y[i] = fminf(gain * (weights[0] * __half2float(x[i]) + weights[1]) + bias, FLT_MAX);
  }
})",
        .macros = true,
        .entry = "filter",
        .space = {{"BLOCK", {32, 64}}, {"ITEMS", {1, 2}}},
        .grid = [](const Config& c,
                   const Problem& p) { return ceil_div(p.numel(0), c["BLOCK"] * c["ITEMS"]); },
        .block = [](const Config& c, const Problem&) { return c["BLOCK"]; },
    };
  }

  Tensor x_ = tensor_of({100}, DType::float16, std::vector(100, 3));
  Tensor y_{{100}};
  Tensor weights_ = tensor_of({2}, DType::float32, std::vector{2, 1});
};

TEST_F(ExistingKernel, IsTunedUnchanged) {
  const Kernel kernel(filter());
  kernel({}, in(x_), out(y_), 100, 2, constant("weights", weights_));
  EXPECT_THAT(y_.read<float>(), Each(14.5));
  EXPECT_EQ(counted().timed, 4);

  weights_.write(std::vector{1, 0});
  kernel({}, in(x_), out(y_), 100, 0.5, constant("weights", weights_));
  EXPECT_THAT(y_.read<float>(), Each(2));
  EXPECT_EQ(counted().tuned, 0);
}

TEST_F(ExistingKernel, MustNotRedefineAParameter) {
  EXPECT_THAT(error_of([&] { Kernel(filter("#define BLOCK 32"))({}, in(x_), out(y_), 100, 2); }),
              HasSubstr("the source redefines the parameter BLOCK"));
}

TEST_F(ExistingKernel, HasItsArgumentsChecked) {
  const Kernel kernel(filter());
  EXPECT_EQ(error_of([&] { kernel({}, in(y_), out(y_), 100, 2); }),
            "filter: parameter 0 of filter is a pointer to float16, and is given a float32 tensor "
            "of sizes [100]");
  EXPECT_THAT(error_of([&] { kernel({}, in(x_), out(y_), 100.0, 2); }),
              HasSubstr("is a value of uint32, and is given a floating-point number"));
  EXPECT_THAT(error_of([&] { kernel({}, in(x_), out(y_), 100); }),
              HasSubstr("has 4 parameters, and is given 3 arguments"));
  EXPECT_THAT(error_of([&] { kernel({}, in(x_), out(y_), -1, 2); }),
              HasSubstr("-1 does not fit its parameter, of type uint32"));
  EXPECT_THAT(error_of([&] { kernel({}, in(x_), in(y_), 100, 2); }),
              HasSubstr("no argument is marked out or inout"));

  restart(Mode::default_plan);
  EXPECT_THAT(error_of([&] { kernel({}, in(x_), out(y_), 100, 2, constant("wieghts", weights_)); }),
              HasSubstr("no __constant__ variable wieghts"));
  EXPECT_THAT(error_of([&] { kernel({}, in(x_), out(y_), 100, 2, constant("weights", x_)); }),
              HasSubstr("holds 8 bytes, and is given 200"));
  kernel({}, in(x_), out(y_), 100, 2);
  EXPECT_THAT(error_of([&] { kernel({}, in(x_), out(y_), std::int64_t{1} << 32, 2); }),
              HasSubstr("4294967296 does not fit"));
}

TEST_F(ExistingKernel, HasItsDescriptionChecked) {
  const auto error_after = [](const std::function<void(KernelSpec&)>& change) {
    KernelSpec spec = probe_spec();
    change(spec);
    return error_of([&] { Probe(spec).run(10); });
  };
  EXPECT_EQ(error_after([](KernelSpec& s) { s.grid = {}; }), "probe: it needs a grid rule");
  EXPECT_THAT(error_after([](KernelSpec& s) { s.block = {}; }),
              HasSubstr("a block rule, or a parameter named threads"));
  EXPECT_THAT(error_after([](KernelSpec& s) { s.space.push_back({"a; b", {1}}); }),
              HasSubstr("not a C++ identifier"));
  EXPECT_THAT(error_after([](KernelSpec& s) { s.space.push_back({"cost", {1}}); }),
              HasSubstr("listed twice"));
  EXPECT_THAT(error_after([](KernelSpec& s) { s.space.push_back({"b", {}}); }),
              HasSubstr("b has no values"));
  EXPECT_THAT(error_after([](KernelSpec& s) { s.space[0].default_value = 3; }),
              HasSubstr("not one of its values"));
  EXPECT_THAT(error_after([](KernelSpec& s) { s.options = {"-I/somewhere"}; }),
              HasSubstr("use include_directories"));
  EXPECT_THAT(error_after([](KernelSpec& s) { s.valid = [](auto&, auto&) { return false; }; }),
              HasSubstr("`valid` refuses them all"));
  EXPECT_THAT(error_after([](KernelSpec& s) { s.cluster = [](auto&, auto&) { return 3; }; }),
              HasSubstr("has the grid [1, 1, 1], the block [32, 1, 1], the cluster [3, 1, 1]"));
  EXPECT_THAT(error_after([](KernelSpec& s) { s.grid = [](auto&, auto&) { return 0; }; }),
              HasSubstr("the grid is 0"));
  EXPECT_THAT(error_after([](KernelSpec& s) { s.grid = [](auto& c, auto&) { return c["cots"]; }; }),
              HasSubstr("no parameter \"cots\""));
  EXPECT_THAT(
      error_after([](KernelSpec& s) { s.grid = [](auto&, auto& p) { return p.value(3); }; }),
      HasSubstr("passed with keyed()"));
  EXPECT_THAT(error_after([](KernelSpec& s) {
                for (char name = 'a'; name < 'u'; ++name) s.space.push_back({{name}, {0, 1}});
              }),
              HasSubstr("the limit is 1000000"));
}

}  // namespace
}  // namespace tiletune::test

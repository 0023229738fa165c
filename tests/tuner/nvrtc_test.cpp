// The built-in kernels compile for every generation of GPU. This needs none.

#include "tuner/cuda/nvrtc.h"

#include <csignal>

#include "tests/support/fixture.h"
#include "tests/support/imagined.h"
#include "tuner/dispatch/dispatch.h"
#include "tuner/kernel/space.h"
#include "tuner/process/process.h"
#include "tuner/trial/trial_kernels.h"

namespace tiletune::test {
namespace {

class Architectures : public Fresh, public ::testing::WithParamInterface<int> {
 protected:
  /// Compiles the first candidate of each algorithm of each kernel that `calls` calls. Unless all
  /// candidates are wanted, a kernel gets one of the generations before Hopper and one of the
  /// others.
  static void expect_no_spills(int kernels, const std::function<void()>& calls) {
    const int sm = GetParam();
    const Gpu gpu = imagined_gpu(sm, 65536);
    const detail::cuda::Nvrtc compiler(sm);
    detail::intercept(calls, [&](const detail::Call& call) {
      const bool is_its_turn = --kernels % 2 == (sm == 75 || sm == 100 ? 1 : 0);
      if (!is_its_turn && coverage() != Coverage::every_candidate) return;
      const detail::Space space(call, gpu);
      detail::Source source = call.definition.source;
      source.options.insert(source.options.end(),
                            {"-Xptxas=--warn-on-spills", "-Xptxas=--warn-on-local-memory-usage",
                             "-Xptxas=--warning-as-error"});
      std::vector<detail::BuildRequest> requests;
      for (const detail::Candidate& start : space.starts())
        requests.push_back({&source, space.plan(start)});
      const auto session = detail::Process::get().session();
      for (const detail::Build& build :
           detail::Builder{compiler, session->store, call.arguments}.build(requests)) {
        EXPECT_TRUE(build.compiled) << build.error.value_or("");
      }
    });
    EXPECT_EQ(kernels, 0);
  }

  /// Each generation gets another, to keep the test short.
  static DType float_type() {
    return GetParam() == 75 ? DType::bfloat16 : GetParam() == 90 ? DType::float16 : DType::float32;
  }
};

TEST_P(Architectures, CompileTheKernelsThatCheckTrials) {
  const detail::cuda::Nvrtc compiler(GetParam());
  const auto session = detail::Process::get().session();
  const detail::Build build = detail::Builder{compiler, session->store, {}}.build(
      std::array{detail::TrialKernels::build_request()})[0];
  EXPECT_TRUE(build.compiled) << build.error.value_or("");
}

TEST_P(Architectures, CompileTheElementwiseKernels) {
  expect_no_spills(12, [] {
    for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
      for (const Dims& sizes : {Dims{64, 4096}, Dims{63, 127}}) {
        const Tensor x(sizes, dtype);
        const Tensor y(sizes, dtype);
        add(x, x, y);
        assign(y, gelu(x + x.as_strided({sizes[1]}, {1}, 1)) / x.as_strided(sizes, {1, sizes[0]}));
      }
    }
  });
}

TEST_P(Architectures, CompileTheIndexingKernels) {
  expect_no_spills(6, [] {
    const Tensor x({256, 64}, float_type());
    const Tensor y({256, 64}, float_type());
    const Tensor index({256, 64}, DType::int64);
    const TensorView rows = index.as_strided({256, 64}, {1, 0});
    scatter_add(x, 0, rows, x, y);
    gather(x, 0, rows, y);

    const Tensor loss({}, float_type());
    multilabel_margin_loss(x, index, Reduction::mean, loss);
    multilabel_margin_loss_backward(loss, x, index, Reduction::mean, y);

    const TensorView channels_last = x.as_strided({1, 64, 16, 16}, {0, 1, 1024, 64});
    const Tensor pooled({1, 64, 9, 9}, float_type());
    const Tensor indices({1, 64, 9, 9}, DType::int64);
    fractional_max_pool2d(channels_last, {2, 2}, Tensor({1, 64, 2}, float_type()), pooled, indices);
    fractional_max_pool2d_backward(pooled, indices, Tensor({1, 64, 16, 16}, float_type()));
  });
}

TEST_P(Architectures, CompileTheKernelsThatWorkAlongLines) {
  expect_no_spills(7, [] {
    const Tensor x({8, 8200}, float_type());
    const Tensor y({8, 8200}, float_type());
    const Tensor weight({8200}, float_type());
    const Tensor mean({8});
    const Tensor rstd({8});
    sum(x.as_strided({4100, 16}, {16, 1}), {0}, Tensor({16}, float_type()));
    argmax(x, 1, Tensor({8}, DType::int64));
    softmax(x, 1, y);
    cumsum(x, 1, y);
    layer_norm(x, {8200}, weight, weight, 0, y, mean, rstd);
    rms_norm_backward(x, x, {8200}, weight, rstd, {y, Tensor({8200}, float_type())});
  });
}

TEST_P(Architectures, CompileTheLayers) {
  expect_no_spills(8, [] {
    const Tensor x({512, 1024}, float_type());
    const Tensor y(x.sizes(), float_type());
    const Tensor weight({1024}, float_type());
    const Tensor target({512}, DType::int64);
    const Tensor loss({}, float_type());
    const Tensor of_lines({3, 512});
    assign(y, dropout(row_softmax(x), 0.1, 1, 0));
    rms_norm_backward(x, x, {1024}, weight, Tensor({512}), {y, Tensor({1024}, float_type())});
    cross_entropy(x, target, {}, loss, {of_lines});
    cross_entropy_backward(loss, x, target, {}, {of_lines, loss}, y);
    for (const bool interleaved : {false, true}) rotary(x, weight, weight, interleaved, y);
    linear(weight, x, {}, Tensor({512}, float_type()));
  });
}

TEST_P(Architectures, CompileTheSortingKernels) {
  expect_no_spills(1, [] {
    const Tensor x({8, 2040}, GetParam() == 100 ? DType::float64 : float_type());
    topk(x, 200, 1, true, Tensor({8, 200}, x.dtype()), Tensor({8, 200}, DType::int64));
  });
}

TEST_P(Architectures, CompileMatmul) {
  expect_no_spills(4, [] {
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
      const Tensor x({128, 1024}, dtype);
      const Tensor y({128, 128}, dtype);
      const TensorView turned = x.as_strided({1024, 128}, {1, 1024});
      if (dtype == DType::float16)
        assign(y, gelu(matmul(x, x.as_strided({1024, 128}, {127, 1})) + y));
      if (dtype != DType::float16)
        (GetParam() == 90 ? matmul_tf32(x, turned, y) : matmul(x, turned, y));
    }
  });
}

TEST_P(Architectures, ReportEachKernelsRegistersAndSpills) {
  const detail::Source source({.source = R"(
template <class Config>
__global__ void hold(float* x) {
  float held[Config::count];
  for (int i = 0; i < Config::count; ++i) held[i] = const_cast<volatile float*>(x)[i];
  for (int i = 0; i < Config::count; ++i) const_cast<volatile float*>(x)[i] = held[i];
})",
                               .options = {"--maxrregcount=32"}});
  Plan plan;
  for (const int count : {1, 48})
    plan.launches.push_back(
        {.entry = "hold", .config = {{"count", count}}, .operands = std::vector<Operand>{}});
  const detail::cuda::Nvrtc compiler(GetParam());
  const auto session = detail::Process::get().session();
  for (const bool is_new : {true, false}) {
    const detail::Build build = detail::Builder{compiler, session->store, {}}.build(
        std::vector<detail::BuildRequest>{{&source, plan}})[0];
    EXPECT_EQ(build.is_new, is_new);
    const std::vector<cache::Function>& functions = build.compiled.value().functions;
    EXPECT_THAT(functions[0].resources.registers, AllOf(::testing::Gt(0), ::testing::Lt(20)));
    EXPECT_EQ(functions[0].resources.spilled_bytes, 0);
    EXPECT_EQ(functions[1].resources.registers, 32);
    EXPECT_GE(functions[1].resources.spilled_bytes, 16 * 4);
  }
}

using Compiling = Fresh;

TEST_F(Compiling, LeavesTheProgramsSignalHandlersAlone) {
  struct sigaction own{};
  struct sigaction before{};
  struct sigaction after{};
  own.sa_sigaction = [](int, siginfo_t*, void*) {};
  own.sa_flags = SA_SIGINFO;
  sigaction(SIGTERM, &own, &before);
  const auto session = detail::Process::get().session();
  const detail::Source source({.source = "template <class Config> __global__ void idle() {}"});
  const Plan plan{.launches = {{.entry = "idle", .operands = std::vector<Operand>{}}}};
  const detail::cuda::Nvrtc compiler(90);
  const auto builds = detail::Builder{compiler, session->store, {}}.build(
      std::vector<detail::BuildRequest>{{&source, plan}});
  sigaction(SIGTERM, &before, &after);
  EXPECT_TRUE(builds[0].compiled);
  EXPECT_EQ(after.sa_flags & (SA_SIGINFO | SA_RESTART), SA_SIGINFO);
}

detail::Build build_for(const detail::cuda::Nvrtc& compiler, const std::string& text) {
  const detail::Source source({.source = text});
  const Plan plan{.launches = {{.entry = "k", .operands = std::vector<Operand>{}}}};
  const auto session = detail::Process::get().session();
  return detail::Builder{compiler, session->store, {}}.build(
      std::vector<detail::BuildRequest>{{&source, plan}})[0];
}

TEST_F(Compiling, TakesTheToolkitsHeadersBesideOurOwn) {
  const detail::Build build = build_for(detail::cuda::Nvrtc(90), R"(
#include <stdint.h>
#include <math.h>
#include <cooperative_groups.h>
#include <cub/warp/warp_reduce.cuh>
#include <cuda/std/array>
#include <curand_kernel.h>
#include <mma.h>
#include "cuda_fp16.h"
#include <tiletune/tile.cuh>
template <class Config>
__global__ void k(float* y, int64_t seed) {
  curandStatePhilox4_32_10_t state;
  curand_init(seed, cooperative_groups::this_thread_block().thread_rank(), 0, &state);
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sums;
  nvcuda::wmma::fill_fragment(sums, curand_uniform(&state));
  __shared__ cub::WarpReduce<float>::TempStorage storage;
  *y = cub::WarpReduce<float>(storage).Sum(cuda::std::array{sums.x[0]}[0]);
})");
  EXPECT_TRUE(build.compiled) << build.error.value_or("");
}

TEST_F(Compiling, TakesNoHeaderFromTheWorkingDirectory) {
  write_file("stray.h", "");
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(directory_);
  const detail::Build build = build_for(detail::cuda::Nvrtc(90), R"(#include "stray.h")");
  std::filesystem::current_path(before);
  EXPECT_THAT(build.error.value_or(""), HasSubstr("stray.h"));
}

TEST_F(Compiling, GivesPtxForAGpuThatIsNewerThanNvrtc) {
  const std::string text = "template <class Config> __global__ void k(const float* x, int n) {}";
  const detail::cuda::Nvrtc compiler(990);
  ASSERT_THAT(compiler.architecture(), ::testing::StartsWith("compute_"));
  const cache::Function ptx = build_for(compiler, text).compiled.value().functions.at(0);
  EXPECT_THAT(ptx.binary->image.c_str(), HasSubstr(".entry " + ptx.symbol));
  EXPECT_EQ(ptx.signature,
            build_for(detail::cuda::Nvrtc(90), text).compiled.value().functions.at(0).signature);
}

using Ptx = OnGpu;

TEST_F(Ptx, ForAnOlderArchitectureRuns) {
  const Tensor x = tensor_of({2, 2}, DType::float32, std::vector{0, 0, 5, 5});
  const Tensor y({2, 2});
  detail::intercept(
      [&] { softmax(x, 1, y); },
      [](const detail::Call& call) {
        const detail::cuda::Nvrtc compiler("compute_80");
        const detail::Space space(call);
        const detail::BuildRequest request{&call.definition.source,
                                           space.plan(space.default_candidate())};
        const auto session = detail::Process::get().session();
        const auto builds =
            detail::Builder{compiler, session->store, call.arguments}.build({&request, 1});
        detail::launch(call,
                       detail::Executable(call.device, builds[0].compiled.value(), call.arguments));
      });
  EXPECT_THAT(y.read<double>(), Each(0.5));
}

INSTANTIATE_TEST_SUITE_P(Sm, Architectures, ::testing::Values(75, 80, 90, 100));

}  // namespace
}  // namespace tiletune::test

#include "tests/support/fixture.h"
#include "tests/support/snippet.h"

namespace tiletune::test {
namespace {

/// Plain CUDA means the same on the emulator as on a GPU.
class PlainCuda : public Fresh {
 protected:
  static std::vector<int> run(const std::string& body) {
    const Tensor y = tensor_of({64}, DType::int32, std::vector<int>(64, 0));
    run_snippet("const int t = threadIdx.x;\n" + body, Tensor({1}), y);
    return y.read<int>();
  }

  static std::vector<int> each_thread(int (*value)(int)) {
    std::vector<int> values(64);
    for (int t = 0; t < 64; ++t) values[t] = value(t);
    return values;
  }
};

TEST_F(PlainCuda, ShufflesFollowTheirWidth) {
  EXPECT_EQ(run(R"(y(t) = __shfl_sync(~0u, t, 3, 8) + 100 * __shfl_up_sync(~0u, t, 2, 16) +
                          10000 * __shfl_down_sync(~0u, t, 5) + 1000000 * __shfl_xor_sync(~0u, t, 9);)"),
            each_thread([](int t) {
              return t / 8 * 8 + 3 + 100 * (t % 16 < 2 ? t : t - 2) +
                     10000 * (t % 32 > 26 ? t : t + 5) + 1000000 * (t ^ 9);
            }));
}

TEST_F(PlainCuda, PartsOfAWarpVoteAmongThemselves) {
  EXPECT_EQ(run(R"(int votes = 0;
                   if (t % 32 < 8) votes = __ballot_sync(0xff, t % 2) + __match_any_sync(0xff, t / 4) * 256;
                   y(t) = votes + __any_sync(~0u, t == 40) * 65536;)"),
            each_thread([](int t) {
              return (t % 32 < 8 ? 0xaa + (t % 8 < 4 ? 0x0f00 : 0xf000) : 0) + t / 32 * 65536;
            }));
}

TEST_F(PlainCuda, BarriersOrderSharedMemoryAndAtomicsCount) {
  EXPECT_EQ(run(R"(__shared__ int total;
                   extern __shared__ int mirror[];
                   if (t == 0) total = 0;
                   mirror[63 - t] = t;
                   const int odd = __syncthreads_count(t % 2);
                   atomicAdd(&total, t);
                   __syncthreads();
                   y(t) = total + odd + mirror[t];)"),
            each_thread([](int t) { return 2016 + 32 + 63 - t; }));
}

class Emulator : public PlainCuda {
 protected:
  Emulator() {
    restart([](Settings& s) { s.device = Backend::emulator; });
  }

  static void expect_overrun_caught(const std::string& body) {
#ifdef __SANITIZE_ADDRESS__
    EXPECT_DEATH(run(body), "AddressSanitizer");
#else
    EXPECT_THAT(error_of([&] { run(body); }), HasSubstr("outside an array in shared memory"));
#endif
  }
};

TEST_F(Emulator, CatchesAnOverrunOfSharedMemory) {
  expect_overrun_caught("shared<int, 63, struct Short>()[t] = t;");
  expect_overrun_caught("dynamic_shared<int>()[t + 1] = t;");
}

TEST_F(Emulator, ReportsADeadlock) {
  EXPECT_THAT(error_of([] { run("if (t == 0) __syncwarp(); else __syncthreads();"); }),
              HasSubstr("block (0, 0, 0) failed: its threads wait at different barriers"));
}

TEST_F(Emulator, ReportsMistakesInAClusterAndLeavesNoBlockWaiting) {
  const auto error_in = [](const std::string& body) {
    const auto plan = [](const Config&, const Problem&) {
      return Plan{.launches = {{.entry = "mistaken", .grid = 4, .block = 32, .cluster = 2}}};
    };
    const Kernel kernel({.name = "mistaken",
                         .source = "#include <tiletune/tile.cuh>\nusing namespace tiletune;\n"
                                   "template <class> __global__ void mistaken(int* y) {" +
                                   body + "}",
                         .algorithms = {{.plan = plan}}});
    Stream untuned;
    untuned.deterministic = true;
    return error_of([&] { kernel(untuned, out(Tensor({1}, DType::int32))); });
  };
  EXPECT_THAT(error_in("Cluster<2> c; if (program_id() == 3) __trap(); *y = c.reduce(1, Plus{});"),
              HasSubstr("block (3, 0, 0) failed: the kernel trapped"));
  EXPECT_THAT(error_in("*y = Cluster<4>().reduce(1, Plus{});"),
              HasSubstr("not its cluster's shared memory"));
}

TEST_F(Emulator, ReportsAMisalignedVector) {
  EXPECT_THAT(error_of([] { run("Vector<int, 4>{}.store<16>(y.data + 1);"); }),
              HasSubstr("misaligned"));
}

}  // namespace
}  // namespace tiletune::test

// These also run under ThreadSanitizer.

#include <atomic>
#include <latch>
#include <thread>

#include "tests/support/fixture.h"
#include "tests/support/probe.h"

namespace tiletune::test {
namespace {

using Threads = Fresh;

TEST_F(Threads, SixteenOnOneColdKeyTuneOnceWhileWarmCallsGoOn) {
  const Probe warm(probe_spec({1}));
  warm.run(10);
  counted();

  // Tuning cannot get past this rule until warm calls have been made during it.
  std::latch tuning(1);
  std::latch warm_calls_done(1);
  std::atomic<int> tunings = 0;
  KernelSpec spec = probe_spec();
  spec.reference = [&](const Problem&) {
    if (tunings++ == 0) tuning.count_down();
    warm_calls_done.wait();
    return Plan{.launches = {{"probe", {{"cost", 1}}, 1, 32}}};
  };
  const Probe cold(spec);
  {
    std::vector<std::jthread> threads;
    while (threads.size() < 16) threads.emplace_back([&] { EXPECT_EQ(cold.run(1000), 1); });
    tuning.wait();
    for (int i = 0; i < 20; ++i) EXPECT_EQ(warm.run(10), 1);
    warm_calls_done.count_down();
    for (int i = 0; i < 20; ++i) EXPECT_EQ(warm.run(10), 1);
  }
  EXPECT_EQ(tunings, 1);
  EXPECT_THAT(counted(), ::testing::FieldsAre(2, 3, 1, 0));
}

TEST_F(Threads, EachCallSeesItsOwnConstants) {
  restart(Mode::default_plan);
  const Kernel kernel({
      .source = "__constant__ int value;\nextern __shared__ int stage[];\n"
                "extern \"C\" __global__ void get(int* y) { stage[0] = value; *y += stage[0]; }",
      .macros = true,
      .entry = "get",
      .grid = [](const Config&, const Problem&) { return 1; },
      .block = [](const Config&, const Problem&) { return 1; },
      .shared_bytes = [](const Config&, const Problem&) { return 4; },
  });
  auto* const per_thread_stream =
      reinterpret_cast<CUstream_st*>(2);  // NOLINT(performance-no-int-to-ptr)
  std::vector<std::jthread> threads;
  for (const int own : {1, 1000}) {
    threads.emplace_back([&, own] {
      const Tensor value = tensor_of({1}, DType::int32, std::vector{own});
      const Tensor total = tensor_of({1}, DType::int32, std::vector{0});
      for (int i = 0; i < 500; ++i)
        kernel(per_thread_stream, inout(total), constant("value", value));
      EXPECT_THAT(total.read<int>(), ElementsAre(500 * own));
    });
  }
}

TEST_F(Threads, ColdKeysAndNewSettingsMayComeTogether) {
  KernelSpec spec = probe_spec({1});
  spec.borrow = true;
  const Probe probe(spec);
  {
    std::vector<std::jthread> threads;
    for (int first = 65; first < 73; ++first) {
      threads.emplace_back([&, first] {
        for (int size = first; size <= 256; size += 8) EXPECT_EQ(probe.run(size), 1);
      });
    }
    for (int i = 0; i < 20; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      restart();
    }
  }
  EXPECT_EQ(counted().tuned, 2);
}

}  // namespace
}  // namespace tiletune::test

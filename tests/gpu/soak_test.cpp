// A million calls over changing shapes from eight threads, in which memory must level off.

#include <cuda_runtime_api.h>
#include <malloc.h>

#include <random>
#include <thread>

#include "tests/support/fixture.h"

namespace tiletune::test {
namespace {

using Soak = Fresh;

constexpr std::int64_t soak_rows = 512;
constexpr std::int64_t soak_cols = 256;

/// Most shapes recur, and one in eight is from more than the warm table holds.
void call_at_random(unsigned seed, int calls, const TensorView& input, const TensorView& output) {
  std::mt19937 random(seed);
  const auto call = [&](Stream stream) {
    const std::int64_t choices = random() % 8 == 0 ? 128 : 4;
    const std::int64_t rows = soak_rows - static_cast<std::int64_t>(random() % (2 * choices));
    const std::int64_t cols = soak_cols - static_cast<std::int64_t>(random() % choices);
    const TensorView x = input.as_strided({rows, cols}, {soak_cols, 1});
    const TensorView y = output.as_strided({rows, cols}, {soak_cols, 1});
    const auto op = random() % 4;
    if (op == 0) assign(y, gelu(x) * x, stream);
    if (op == 1) softmax(x, -1, y, stream);
    if (op == 2) sum(x, {0}, output.as_strided({cols}, {1}), stream);
    if (op == 3) matmul(x, input.as_strided({cols, cols}, {soak_cols, 1}), y, stream);
  };
  // On the emulator, all but the launch.
  for (int i = 0; i < calls; ++i) on_gpu() ? call(cudaStreamPerThread) : prepare([&] { call({}); });
}

TEST_F(Soak, MemoryLevelsOff) {
  if (coverage() != Coverage::every_candidate) GTEST_SKIP() << "it needs a GPU, or minutes";
  restart([](Settings& s) { s.max_candidates = 2; });
  const Tensor input =
      tensor_of({soak_rows * soak_cols}, DType::float16, random_values(soak_rows * soak_cols));
  std::vector<Tensor> outputs;
  while (outputs.size() < 8) outputs.emplace_back(input.sizes(), input.dtype());

  constexpr int rounds = 50;
  std::array<std::size_t, 2> host_peaks{};
  std::array<std::size_t, 2> device_peaks{};
  for (int round = 0; round < rounds; ++round) {
    {
      std::vector<std::jthread> threads;
      threads.reserve(outputs.size());
      for (const Tensor& output : outputs)
        threads.emplace_back(call_at_random, 8 * round + threads.size(), 2500, input, output);
    }
    synchronize();
    const int half = 2 * round / rounds;
    host_peaks[half] = std::max(host_peaks[half], mallinfo2().uordblks + mallinfo2().hblkhd);
    if (std::size_t free = 0, total = 0; on_gpu() && cudaMemGetInfo(&free, &total) == cudaSuccess)
      device_peaks[half] = std::max(device_peaks[half], total - free);
  }
  EXPECT_LT(host_peaks[1], host_peaks[0] + (4 << 20));
  EXPECT_LE(device_peaks[1], device_peaks[0] + (32 << 20));
  std::cout << "peaks of each half: host " << host_peaks[0] << " and " << host_peaks[1]
            << ", device " << device_peaks[0] << " and " << device_peaks[1] << " bytes\n";
}

}  // namespace
}  // namespace tiletune::test

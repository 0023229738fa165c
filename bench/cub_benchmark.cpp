// sum, cumsum and sort beside CUB's. docs/architecture.md says how to build it.

#include <cmath>
#include <numeric>

#include "bench/cub_peers.h"
#include "bench/timing.h"

namespace tiletune {
namespace {

/// As in CUB, a null `scratch` asks for its size.
using Peer = std::function<cudaError_t(void* scratch, std::size_t& bytes, cudaStream_t stream)>;

void race(benchmark::State& state, const std::function<void(Stream)>& ours, const Peer& peer) {
  std::size_t bytes = 0;
  const auto call_peer = [&](void* scratch, Stream stream) {
    const cudaError_t error = peer(scratch, bytes, stream.handle);
    if (error != cudaSuccess) throw Error(cudaGetErrorString(error));
  };
  call_peer(nullptr, {});
  const Tensor scratch({static_cast<std::int64_t>(bytes)}, DType::uint8);

  while (state.KeepRunning()) {
    const auto times =
        device_microseconds({ours, [&](Stream stream) { call_peer(scratch.data(), stream); }});
    state.counters["tiletune_us"] = times[0];
    state.counters["cub_us"] = times[1];
    state.counters["ratio"] = times[0] / times[1];
  }
}

template <class T>
T* data_of(const Tensor& tensor) {
  return static_cast<T*>(tensor.data());
}

void race_sums(benchmark::State& state, bool is_scan) {
  const auto count = static_cast<int>(state.range());
  const Tensor x = random_tensor({count});
  const Tensor ours({is_scan ? count : 1});
  const Tensor theirs(ours.sizes());
  race(
      state,
      [&](Stream stream) { is_scan ? cumsum(x, 0, ours, stream) : sum(x, {}, ours, stream); },
      [&](void* scratch, std::size_t& bytes, cudaStream_t stream) {
        return (is_scan ? peers::cub_cumsum : peers::cub_sum)(
            scratch, bytes, data_of<float>(x), data_of<float>(theirs), count, stream);
      });
  if (!(std::abs(ours.read<float>().back() - theirs.read<float>().back()) <
        1e-4 * std::sqrt(count)))
    throw Error("the results differ");
}

/// CUB is given the places as its 64-bit values, and is not charged for making them.
void race_sorts(benchmark::State& state) {
  const auto count = static_cast<int>(state.range());
  const Tensor x = random_tensor({count});
  const Tensor values({count});
  const Tensor places({count}, DType::int64);
  const Tensor ours({count}, DType::int64);
  const Tensor theirs({count}, DType::int64);
  std::vector<std::int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  places.write(numbers);
  race(
      state, [&](Stream stream) { sort(x, 0, false, values, ours, stream); },
      [&](void* scratch, std::size_t& bytes, cudaStream_t stream) {
        return peers::cub_sort(scratch, bytes, data_of<float>(x), data_of<float>(values),
                               data_of<std::int64_t>(places), data_of<std::int64_t>(theirs), count,
                               stream);
      });
  if (ours.read<std::int64_t>() != theirs.read<std::int64_t>()) throw Error("the results differ");
}

}  // namespace
}  // namespace tiletune

int main(int argc, char** argv) try {
  using namespace tiletune;
  benchmark::Initialize(&argc, argv);
  for (const bool is_scan : {false, true}) {
    add_benchmark(is_scan ? "cumsum" : "sum",
                  [=](benchmark::State& state) { race_sums(state, is_scan); })
        ->Arg(1 << 20)
        ->Arg(1 << 26)
        ->Iterations(1);
  }
  add_benchmark("sort", race_sorts)->Arg(1 << 24)->Iterations(1);
  benchmark::RunSpecifiedBenchmarks();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

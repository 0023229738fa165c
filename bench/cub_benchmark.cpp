// sum and cumsum beside CUB's. docs/architecture.md says how to build it.

#include <cmath>

#include "bench/cub_peers.h"
#include "bench/timing.h"

namespace tiletune {
namespace {

/// Times both on `state.range()` floats, and checks that their last results agree.
void against_cub(benchmark::State& state, decltype(peers::cub_sum) peer, bool is_scan) {
  const auto count = static_cast<int>(state.range());
  const Tensor x = random_tensor({count});
  const Tensor ours({is_scan ? count : 1});
  const Tensor theirs(ours.sizes());

  std::size_t bytes = 0;
  const auto call_peer = [&](void* scratch, Stream stream) {
    const cudaError_t error = peer(scratch, bytes, static_cast<const float*>(x.data()),
                                   static_cast<float*>(theirs.data()), count, stream.handle);
    if (error != cudaSuccess) throw Error(cudaGetErrorString(error));
  };
  call_peer(nullptr, {});
  const Tensor scratch({static_cast<std::int64_t>(bytes)}, DType::uint8);

  while (state.KeepRunning()) {
    const auto times = device_microseconds(
        {[&](Stream stream) { is_scan ? cumsum(x, 0, ours, stream) : sum(x, {}, ours, stream); },
         [&](Stream stream) { call_peer(scratch.data(), stream); }});
    state.counters["tiletune_us"] = times[0];
    state.counters["cub_us"] = times[1];
    state.counters["ratio"] = times[0] / times[1];
  }
  if (!(std::abs(ours.read<float>().back() - theirs.read<float>().back()) <
        1e-4 * std::sqrt(count)))
    throw Error("the results differ");
}

}  // namespace
}  // namespace tiletune

int main(int argc, char** argv) try {
  using namespace tiletune;
  benchmark::Initialize(&argc, argv);
  for (auto* const one :
       {add_benchmark("sum",
                      [](benchmark::State& state) { against_cub(state, peers::cub_sum, false); }),
        add_benchmark("cumsum", [](benchmark::State& state) {
          against_cub(state, peers::cub_cumsum, true);
        })}) {
    one->Arg(1 << 20)->Arg(1 << 26)->Iterations(1);
  }
  benchmark::RunSpecifiedBenchmarks();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

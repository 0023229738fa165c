#include "tests/support/probe.h"

#include <cmath>

namespace tiletune::test {

KernelSpec probe_spec(std::vector<std::int64_t> costs) {
  return {
      .source = R"(
#ifdef TILETUNE_EMULATOR
constexpr long long ticks = 500000;
#else
constexpr long long ticks = 40000;
#endif
template <class Config>
__global__ void probe(const float* x, float* y, double* mark, int n, float addend) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i] + addend;
  if (threadIdx.x == 0) {
    for (const long long start = clock64(); clock64() - start < Config::cost * ticks;) {}
    *mark = 1 + Config::cost * 0x1p-44;  // Within the tolerance.
  }
})",
      .entry = "probe",
      .space = {{"cost", std::move(costs)}},
      .grid = [](const Config&, const Problem&) { return 1; },
      .block = [](const Config&, const Problem&) { return 32; },
  };
}

int cost_of(const Tensor& mark) {
  return static_cast<int>(std::ldexp(mark.read<double>()[0] - 1, 44));
}

int Probe::run(std::int64_t size, float addend, std::int64_t offset, Stream stream) const {
  const Tensor x({size + offset});
  const Tensor y({size + offset});
  const Tensor mark({1}, DType::float64);
  x.write(std::vector<float>(x.numel(), 2));
  kernel_(stream, in(x.as_strided({size}, {1}, offset)), out(y.as_strided({size}, {1}, offset)),
          out(mark), size, addend);
  const std::vector<float> result = y.read<float>();
  if (std::count(result.begin() + offset, result.end(), 2 + addend) != size)
    throw std::logic_error("the probe's result is wrong");
  return cost_of(mark);
}

}  // namespace tiletune::test

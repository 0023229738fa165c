#include <cstdlib>
#include <new>

#include "tests/support/fixture.h"
#include "tests/support/probe.h"

namespace {

thread_local std::size_t allocations = 0;

}  // namespace

// Not inlined, or GCC mistakes the pair for a mismatch of new and free.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* const memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace tiletune::test {
namespace {

using WarmPath = Fresh;

TEST_F(WarmPath, AllocatesNothing) {
  restart(Mode::default_plan);
  const Tensor x({4, 64});
  const Tensor y({4, 64});
  const std::function<void()> calls = [&] {
    add(x, x, y);
    softmax(x, -1, y);
  };
  calls();
  const std::size_t before = allocations;
  on_gpu() ? calls() : prepare(calls);  // The emulator's launch itself allocates.
  EXPECT_EQ(allocations, before);
}

TEST_F(WarmPath, RunsNoRule) {
  int runs = 0;
  KernelSpec spec = probe_spec({1});
  spec.grid = [&](const Config&, const Problem&) { return ++runs, 1; };
  const Probe probe(spec);
  probe.run(10);
  const int cold = runs;
  probe.run(10, 5);
  EXPECT_EQ(runs, cold);
}

}  // namespace
}  // namespace tiletune::test

// How the pool of compilers spends the time before a deadline.

#include "tuner/compile/pool.h"

#include <numeric>
#include <thread>

#include "tests/support/fixture.h"
#include "tuner/compile/source.h"

namespace tiletune::test {
namespace {

constexpr double seconds_per_instance = 0.6;

class SlowCompiler final : public detail::Compiler {
 public:
  const std::string& name() const override { return name_; }
  const std::string& architecture() const override { return name_; }
  bool needs_own_process() const override { return false; }

  detail::Compilation compile(const detail::Program& program,
                              const std::function<bool()>&) const override {
    begun += program.entries.size();
    std::this_thread::sleep_for(detail::Seconds(seconds_per_instance) * program.entries.size());
    return {.log = "it ran"};
  }

  mutable std::atomic<std::size_t> begun = 0;

 private:
  std::string name_;
};

TEST(CompilerPool, TakesProductsSinglyAndBeginsOnlyThoseThatAreRequiredOrCanFinish) {
  const SlowCompiler compiler;
  const detail::Source source(KernelSpec{.source = "#include <tiletune/dot.cuh>"});
  const std::size_t cores = detail::usable_cores().size();
  std::vector<detail::CompileJob> jobs;
  for (std::int64_t n = 0; std::cmp_less(n, 3 * cores); ++n)
    jobs.push_back({{source,
                     compiler,
                     {.entry = "k", .config = {{"n", n}}, .operands = std::vector<Operand>()},
                     {},
                     {}}});
  jobs.back().required = true;
  std::vector<detail::CompileJob*> pointers(jobs.size());
  std::iota(pointers.begin(), pointers.end(), jobs.data());

  detail::compile_all(compiler, pointers, detail::after(1.9 * seconds_per_instance), nullptr);
  EXPECT_EQ(compiler.begun, cores);
  EXPECT_EQ(jobs.back().error, "it ran");
}

}  // namespace
}  // namespace tiletune::test

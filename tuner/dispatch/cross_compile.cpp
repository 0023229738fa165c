#include "tuner/dispatch/cross_compile.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tuner/basics/errors.h"
#include "tuner/cuda/nvrtc.h"
#include "tuner/kernel/space.h"
#include "tuner/launch/executable.h"

namespace tiletune::detail {

Gpu typical_gpu(std::string_view architecture) {
  static const std::array<Gpu, 7> gpus{{{"T4", 75, 40, 64 << 10, 4 << 20},
                                        {"A100", 80, 108, 163 << 10, 40 << 20},
                                        {"A40", 86, 84, 99 << 10, 6 << 20},
                                        {"L40S", 89, 142, 99 << 10, 96 << 20},
                                        {"H100", 90, 132, 227 << 10, 50 << 20, 8},
                                        {"B200", 100, 148, 227 << 10, 126 << 20, 8},
                                        {"RTX 5090", 120, 170, 99 << 10, 96 << 20, 8}}};
  std::vector<std::string> names;
  for (const Gpu& gpu : gpus) {
    const std::string& name = names.emplace_back(fmt::format("sm_{}", gpu.sm));
    if (architecture == name || (gpu.sm >= 90 && architecture == name + "a")) return gpu;
  }
  fail("the architecture is {}, and must be one of {}", architecture, fmt::join(names, ", "));
}

std::vector<CompiledCandidate> cross_compile(const Definition& definition,
                                             std::span<const Argument> arguments, const Gpu& gpu) {
  const Space space(definition.spec, arguments, gpu);
  space.default_candidate();  // Throws if there is none.
  const std::vector<Candidate> candidates = space.valid_candidates();
  std::vector<BuildRequest> requests;
  requests.reserve(candidates.size());
  for (const Candidate& candidate : candidates)
    requests.push_back({&definition.source, space.plan(candidate)});

  // The user's cache would not know a stored binary's shared memory.
  cache::Store store(cache::Store::Options{});
  const cuda::Nvrtc compiler(gpu.sm);
  std::vector<CompiledCandidate> all;
  for (const Build& build : Builder{compiler, store, arguments}.build(requests)) {
    CompiledCandidate one{space.name(candidates[all.size()]), build.error.value_or("")};
    if (build.compiled) {
      check_arguments(*build.compiled, arguments);
      const auto& [plan, functions] = *build.compiled;
      for (std::size_t i = 0; i < functions.size(); ++i) {
        const cache::Resources& used = functions[i].resources;
        one.registers = std::max(one.registers, used.registers);
        one.spilled_bytes = std::max(one.spilled_bytes, used.spilled_bytes);
        one.shared_bytes =
            std::max(one.shared_bytes, used.shared_bytes + plan.launches[i].shared_bytes);
      }
    }
    all.push_back(std::move(one));
  }
  return all;
}

}  // namespace tiletune::detail

#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <vector>

#include "kernel_templates/emulator/abi.cuh"

namespace tiletune::detail::emulator {

/// The asynchronous instructions of one kind that a thread has started and not yet waited for.
class Deferred {
 public:
  using Run = void (*)(const void*);

  void add(Run run, const void* saved, std::size_t bytes) {
    std::memcpy(work_.emplace_back(Work{run, groups_, {}}).saved.data(), saved, bytes);
  }

  void commit() { ++groups_; }

  /// Runs all the committed groups but the latest `pending`.
  void complete(int pending) {
    auto next = work_.begin();
    for (; next != work_.end() && next->group < groups_ - pending; ++next)
      next->run(next->saved.data());
    work_.erase(work_.begin(), next);
  }

 private:
  struct Work {
    Run run;
    int group;
    alignas(8) std::array<std::byte, tiletune::emulator::max_deferred_bytes> saved;
  };

  std::vector<Work> work_;
  int groups_ = 0;
};

}  // namespace tiletune::detail::emulator

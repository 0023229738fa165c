// The plans that this process has chosen, found by the shape of a call without allocating.
#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tuner/kernel/definition.h"
#include "tuner/launch/executable.h"

namespace tiletune::detail {

/// Everything in a call that a plan may depend on, as packed words.
class CallShape {
 public:
  /// `generation` counts the changes of settings, so that a plan chosen under earlier ones is not
  /// found. Calls with less than the usual patience have entries of their own, in another `lane`.
  CallShape(const Call& call, std::uint32_t generation, std::uint8_t lane = 0);

  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), size_ * sizeof(std::uint64_t)};
  }

 private:
  std::array<std::uint64_t, 2 + max_arguments * (2 + 2 * max_rank)> words_;
  std::size_t size_ = 0;
};

/// Marks a plan that only stands in for a better one.
class Interim {
 public:
  virtual ~Interim() = default;

  /// Each call that finds the plan asks this. Once it is true it stays so, and calls choose again.
  virtual bool is_over() = 0;
  /// Whether the better plan may never come, since its search has found no room on the GPU.
  virtual bool is_doubtful() const { return false; }
};

struct ChosenPlan {
  /// It is null if the call was not to wait, and its plan is not ready.
  std::shared_ptr<const Executable> executable;
  std::shared_ptr<Interim> interim{};
};

/// Each thread also keeps the entries that it has used, and finds those without a lock.
class WarmTable {
 public:
  using Entry = std::shared_ptr<const ChosenPlan>;

  Entry find(const CallShape& shape) const;

  /// Replaces the shape's entry with what `make` returns, unless there is one that `is_usable`. Of
  /// the threads that do so for one shape together, one runs `make` and the others wait for it.
  Entry find_or_make(const CallShape& shape,
                     const std::function<bool(const ChosenPlan&)>& is_usable,
                     const std::function<ChosenPlan()>& make);

  void clear();

 private:
  struct Hash {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    std::size_t operator()(std::string_view bytes) const;
  };
  using Entries = std::unordered_map<std::string, Entry, Hash, std::equal_to<>>;

  /// Returns null once the thread's variables have been destroyed, as they are during exit.
  static Entries* entries_of_thread();
  static Entry keep_for_thread(const CallShape& shape, Entry entry);
  Entry find_shared(const CallShape& shape) const;

  mutable std::mutex entries_mutex_;
  Entries entries_;

  std::mutex making_mutex_;
  std::condition_variable made_;
  std::set<std::string_view> making_;
};

}  // namespace tiletune::detail

#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "tuner/background/resolver.h"
#include "tuner/compile/cores.h"
#include "tuner/tuning/counters.h"
#include "tuner/tuning/session.h"

namespace tiletune::detail {

/// What all the jobs of a process share.
struct JobResources {
  Session& session;
  Counters& counters;
  CoreShare& cores;
  /// The number of threads that are waiting for tuning.
  const std::atomic<int>& waiters;
};

/// How far a job got in one run.
struct Progress {
  enum class Kind : std::uint8_t {
    /// It is finished, and its calls choose again.
    done,
    /// It must run again after `seconds`.
    postponed,
    /// It must run again after `seconds`, and there is a better plan for its calls meanwhile.
    improved,
    /// It leaves the queue, and a call after `seconds` may queue it again.
    dropped,
    /// The same for lack of memory, and meanwhile its calls settle for the default plan.
    crowded_out,
  };

  Kind kind = Kind::done;
  double seconds = 0;
};

/// Work that a call has left behind. It owns all that it needs, and nothing of the caller's.
class Job {
 public:
  virtual ~Job() = default;

  /// Runs on one of our threads. If it throws, the job has failed for good.
  virtual Progress run(const JobResources& resources) = 0;

  /// Says what the job does, as in "softmax: cannot tune (...)", for the warning if it fails.
  std::string failure_message;
  /// Jobs with the same claim do overlapping work, and so never run together.
  std::string claim;
  /// The bytes that one of its calls moves, which stand for the cost of a slow plan.
  std::size_t traffic = 0;
  /// The bytes of samples that it holds.
  std::size_t held_bytes = 0;
  /// Whether its calls have another way to run. It then starts later, and does not wait for room.
  bool is_optional = false;
  /// It is set if the program's threads must help with the job's rules.
  std::shared_ptr<Resolver> needs_help;
};

}  // namespace tiletune::detail

#include "tuner/compile/pool.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "tuner/basics/finally.h"
#include "tuner/basics/log.h"
#include "tuner/compile/remote_compile.h"

namespace tiletune::detail {
namespace {

// Beyond this, sharing a program saves little, and a cancelled or failed one loses much.
constexpr std::int64_t max_batch = 8;

// Where it competes with the program for a core, a compiler in the background gets a tenth of it.
constexpr int background_niceness = 10;

using Batch = std::vector<CompileJob*>;

bool is_required(const Batch& batch) { return std::ranges::any_of(batch, &CompileJob::required); }

/// A kernel that multiplies tiles may take seconds, so a program of several could miss a deadline
/// that each would meet alone.
bool is_slow(const CompileJob* job) {
  return job->instance.source->headers.contains("tiletune/dot/dot.cuh");
}

std::deque<Batch> make_batches(std::span<CompileJob* const> jobs, std::int64_t cores,
                               bool has_deadline) {
  const std::int64_t size = has_deadline && std::ranges::any_of(jobs, is_slow)
                                ? 1
                                : std::min(ceil_div(std::ssize(jobs), cores), max_batch);
  std::deque<Batch> batches;
  for (CompileJob* job : jobs) {
    // With macros, a program holds all of its source's kernels whether or not they are asked for.
    const auto batch = std::ranges::find_if(batches, [&](const Batch& open) {
      return open.front()->instance.can_share_program(job->instance) &&
             (job->instance.source->macros || std::ssize(open) < size);
    });
    (batch == batches.end() ? batches.emplace_back() : *batch).push_back(job);
  }
  std::ranges::stable_partition(batches, is_required);
  return batches;
}

class Pool {
 public:
  Pool(const Compiler& compiler, std::deque<Batch> batches, Clock::time_point deadline,
       CoreShare* share)
      : compiler_(compiler),
        deadline_(deadline),
        share_(share),
        queue_(std::move(batches)),
        unfinished_(queue_.size()) {}

  void run(std::int64_t thread_count) {
    std::vector<std::jthread> threads;
    const Finally stop([&] { abandon(); });
    while (std::ssize(threads) < thread_count) threads.emplace_back([this] { work(); });
    while (!wait_until_done()) keep_waiting();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  bool wait_until_done() {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, poll_interval, [&] { return unfinished_ == 0; });
  }

  void abandon() {
    const std::scoped_lock lock(mutex_);
    abandoned_ = true;
    changed_.notify_all();
  }

  void work() {
    // On Linux this applies to one thread, and to the programs that it starts.
    if (share_ != nullptr) std::ignore = nice(background_niceness);
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return abandoned_ || !queue_.empty(); });
      if (abandoned_) return;
      const Batch batch = std::move(queue_.front());
      queue_.pop_front();
      Clock::duration& expected = durations_[batch.front()->instance.entry];
      const Clock::time_point start = Clock::now();
      // One that the deadline would cancel is not begun, so that nobody waits for it in vain.
      const bool is_hopeless =
          batch.size() == 1 && !is_required(batch) && expected > deadline_ - start;

      lock.unlock();
      std::exception_ptr failure;
      bool must_split = false;
      try {
        must_split = !is_hopeless && !compile(batch);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();

      if (failure) failure_ = failure;
      if (batch.size() == 1 && !is_hopeless) expected = Clock::now() - start;
      if (must_split) {
        for (CompileJob* job : batch) queue_.push_back({job});
        unfinished_ += batch.size();
      }
      --unfinished_;
      changed_.notify_all();
    }
  }

  /// Returns false if the batch failed and it is not known which instance is to blame.
  bool compile(const Batch& batch) {
    const bool required = is_required(batch);
    const auto cancel = [&] { return abandoned_ || (!required && Clock::now() > deadline_); };
    const std::optional<int> core = share_ != nullptr ? share_->take(cancel) : std::nullopt;
    const Finally give_back([&] {
      if (core) share_->give_back(*core);
    });
    if (cancel()) return true;

    std::vector<const Instance*> instances;
    for (const CompileJob* job : batch) instances.push_back(&job->instance);
    const Clock::time_point start = Clock::now();
    Compilation result = compile(make_program(instances), cancel);
    log(LogLevel::trials, "  a program of {} took {:.2f} s to compile", batch.size(),
        seconds_since(start));

    if (result.status == Compilation::Status::failed) {
      if (batch.size() > 1) return false;
      batch.front()->error = std::move(result.log);
    } else if (result.status == Compilation::Status::ok) {
      const auto binary = std::make_shared<const cache::Binary>(std::move(result.image));
      for (std::size_t i = 0; i < batch.size(); ++i) {
        cache::Function& function =
            batch[i]->function.emplace(batch[i]->instance.function_in(binary, result.symbols[i]));
        if (!result.resources.empty()) function.resources = result.resources[i];
      }
    }
    return true;
  }

  Compilation compile(const Program& program, const std::function<bool()>& cancel) {
    if (compiler_.needs_own_process()) {
      if (auto result = compile_in_worker(compiler_, program, cancel)) return *std::move(result);
    }
    return compiler_.compile(program, cancel);
  }

  const Compiler& compiler_;
  Clock::time_point deadline_;
  CoreShare* share_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Batch> queue_;
  /// How long the last program of each entry took, of those that had only one instance.
  std::map<std::string, Clock::duration> durations_;
  std::size_t unfinished_;
  std::atomic<bool> abandoned_ = false;
  std::exception_ptr failure_;
};

}  // namespace

void compile_all(const Compiler& compiler, std::span<CompileJob* const> jobs,
                 Clock::time_point deadline, CoreShare* share) {
  if (jobs.empty()) return;
  const auto cores =
      static_cast<std::int64_t>(share != nullptr ? CoreShare::size() : usable_cores().size());
  Pool(compiler, make_batches(jobs, cores, deadline != Clock::time_point::max()), deadline, share)
      .run(std::min(cores, std::ssize(jobs)));
}

}  // namespace tiletune::detail

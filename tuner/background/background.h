#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "tuner/background/job.h"
#include "tuner/launch/warm_table.h"
#include "tuner/worker/client.h"

namespace tiletune::detail {

/// The queue of work that calls have left behind, and the threads that do it, costliest first. It
/// starts no thread until something is queued.
class Background {
 public:
  /// When the queue holds this many jobs, a new one replaces the cheapest.
  static constexpr std::size_t max_jobs = 512;

  Background(std::shared_ptr<Session> settings, Counters& counters)
      : session(std::move(settings)), counters_(counters) {}
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background() { stop(); }

  // These two queue a job, unless the same one is queued already. The result is over when the call
  // should choose again. It is null if the job has failed before, and so there is nothing to wait
  // for.
  std::shared_ptr<Interim> queue_search(const Call& call, const cache::Key& key, Worker& worker,
                                        bool is_optional);
  std::shared_ptr<Interim> queue_build(const Call& call, const Plan& plan, bool is_optional);

  /// Returns true once nothing is queued, or false at the deadline.
  bool wait(Clock::time_point deadline);

  /// Runs `work` as a thread that waits for tuning, so that trials do not rest meanwhile.
  auto hurrying(const auto& work) {
    ++waiters_;
    const Finally leave([&] { --waiters_; });
    return work();
  }

  /// Whether one of the threads is running a job.
  bool is_working() const { return running_count_ > 0; }

  /// Ends the threads and drops the jobs. Nothing is queued afterwards.
  void stop();

  const std::shared_ptr<Session> session;

 private:
  class Ticket;

  struct Entry {
    /// The cost of running its calls slowly: their number times their bytes.
    double cost() const;

    std::shared_ptr<Job> job;
    std::shared_ptr<Ticket> ticket;
    Clock::time_point not_before{};
    bool is_running = false;
  };
  using Entries = std::map<std::string, Entry>;

  /// `make` is told how many bytes of samples it may take.
  std::shared_ptr<Interim> queue(const std::string& name, bool is_optional,
                                 const std::function<std::unique_ptr<Job>(std::size_t)>& make);
  std::shared_ptr<Job> evict_cheapest();
  void start_thread();

  void work(const std::stop_token& stop);
  Entries::iterator next_to_run();
  /// Runs a job, and returns nothing if it has failed for good.
  std::optional<Progress> run(Job& job);
  void record(Entries::iterator entry, const std::optional<Progress>& progress);

  Counters& counters_;
  std::atomic<int> waiters_ = 0;
  std::atomic<int> running_count_ = 0;
  BoundedMap<std::string, bool> failed_{8 * max_jobs};
  /// The searches that were crowded out, each with the time from which it may be queued again.
  BoundedMap<std::string, Clock::time_point> crowded_out_{8 * max_jobs};
  std::once_flag cores_made_;
  std::optional<CoreShare> cores_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Entries entries_;
  /// When jobs may start, when optional ones may, and the latest to which further ones put that
  /// off.
  Clock::time_point start_{}, optional_start_{}, latest_start_{};
  std::size_t max_threads_ = 0;
  std::vector<std::jthread> threads_;
  bool is_stopped_ = false;
};

}  // namespace tiletune::detail

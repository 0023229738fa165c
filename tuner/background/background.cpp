#include "tuner/background/background.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <ranges>

#include "tuner/arguments/layout.h"
#include "tuner/background/jobs.h"
#include "tuner/basics/errors.h"
#include "tuner/basics/log.h"
#include "tuner/compile/instance.h"
#include "tuner/kernel/key.h"

namespace tiletune::detail {
namespace {

// Beyond their short samples, all the jobs hold at most this much, and each a quarter of what is
// left.
constexpr std::size_t max_held_bytes = std::size_t{128} << 20;

// A call whose job found no place in the queue, or lost it, asks again after this long.
constexpr double ask_again_seconds = 2;

// A model's first step meets all its problems. Each of those calls may read a binary from the
// store, and would wait there for any job that writes. So jobs start once no new one has come for a
// while.
constexpr double delay_seconds = 0.1;
// Optional jobs wait longer, since starting compilers and a worker would slow that step
// severalfold.
constexpr double optional_delay_seconds = 1.5;
constexpr double longest_delay_seconds = 10;

// While one search has the GPU, the others compile. More than these would only wait for their
// turns.
constexpr std::size_t most_threads = 4;
constexpr std::size_t cores_per_thread = 3;

/// The ticket of a search that was crowded out before.
class Doubtful final : public Interim {
 public:
  explicit Doubtful(std::shared_ptr<Interim> ticket) : ticket_(std::move(ticket)) {}

  bool is_over() override { return ticket_->is_over(); }
  bool is_doubtful() const override { return true; }

 private:
  const std::shared_ptr<Interim> ticket_;
};

}  // namespace

/// What the calls that wait for a job hold of it.
class Background::Ticket final : public Interim {
 public:
  explicit Ticket(std::weak_ptr<Resolver> needs_help = {}, std::int64_t calls = 1)
      : needs_help_(std::move(needs_help)), calls_(calls) {}

  bool is_over() override {
    const Clock::time_point end = end_.load(std::memory_order_acquire);
    if (end != Clock::time_point::max()) return Clock::now() >= end;
    note_call();
    return false;
  }

  void note_call() {
    calls_.fetch_add(1, std::memory_order_relaxed);
    if (const std::shared_ptr<Resolver> resolver = needs_help_.lock()) resolver->help();
  }

  void end_after(double seconds) { end_ = after(seconds); }
  std::int64_t calls() const { return calls_; }

 private:
  const std::weak_ptr<Resolver> needs_help_;
  std::atomic<std::int64_t> calls_;
  std::atomic<Clock::time_point> end_ = Clock::time_point::max();
};

double Background::Entry::cost() const {
  return static_cast<double>(ticket->calls()) * static_cast<double>(job->traffic);
}

std::shared_ptr<Interim> Background::queue_search(const Call& call, const cache::Key& key,
                                                  Worker& worker, bool is_optional) {
  // The shapes of a size class share a job, unless they would need different binaries of its
  // winner.
  std::string name = fmt::format("{} {} {} {} ", claim_for(key, call.definition.spec.borrow),
                                 key.version, key.options, call.definition.id);
  for (const Argument& argument : call.arguments) {
    if (argument.is_tensor()) name += fmt::format("{},", Layout(argument.tensor).multiple);
  }
  const std::optional<Clock::time_point> next_try = crowded_out_.find(name);
  if (next_try && Clock::now() < *next_try) {
    const auto ticket = std::make_shared<Ticket>();
    ticket->end_after(-seconds_since(*next_try));
    return std::make_shared<Doubtful>(ticket);
  }
  const std::shared_ptr<Interim> ticket = queue(name, is_optional, [&](std::size_t bytes) {
    return make_search_job(call, key, worker, bytes);
  });
  return ticket && next_try ? std::make_shared<Doubtful>(ticket) : ticket;
}

std::shared_ptr<Interim> Background::queue_build(const Call& call, const Plan& plan,
                                                 bool is_optional) {
  std::string name;
  for (const Launch& launch : plan.launches)
    name +=
        Instance(call.definition.source, call.device.compiler(), launch, plan, call.arguments).id;
  return queue(name, is_optional, [&](std::size_t) {
    std::unique_ptr<Job> job = make_build_job(call, plan);
    job->claim = name;
    return job;
  });
}

std::shared_ptr<Interim> Background::queue(
    const std::string& name, bool is_optional,
    const std::function<std::unique_ptr<Job>(std::size_t)>& make) {
  std::size_t room = max_held_bytes;
  {
    std::unique_lock lock(mutex_);
    if (is_stopped_ || failed_.find(name)) return nullptr;
    if (const auto known = entries_.find(name); known != entries_.end()) {
      const std::shared_ptr<Ticket> ticket = known->second.ticket;
      lock.unlock();
      ticket->note_call();
      return ticket;
    }
    for (const Entry& entry : entries_ | std::views::values)
      room -= std::min(room, entry.job->held_bytes);
  }

  std::shared_ptr<Job> job;
  try {
    job = make(room / 4);
  } catch (const OutOfMemory&) {
    const auto ticket = std::make_shared<Ticket>();
    ticket->end_after(ask_again_seconds);
    return ticket;
  }

  std::shared_ptr<Job> evicted;  // It is destroyed once the lock is free.
  const std::scoped_lock lock(mutex_);
  if (is_stopped_) return nullptr;
  job->is_optional = is_optional;
  if (entries_.empty()) latest_start_ = after(longest_delay_seconds);
  (is_optional ? optional_start_ : start_) =
      std::min(after(is_optional ? optional_delay_seconds : delay_seconds), latest_start_);
  if (entries_.size() >= max_jobs) evicted = evict_cheapest();
  start_thread();
  const auto entry = entries_.emplace(name, Entry{job, std::make_shared<Ticket>(job->needs_help)});
  changed_.notify_all();
  return entry.first->second.ticket;
}

std::shared_ptr<Job> Background::evict_cheapest() {
  const auto cheapest = std::ranges::min_element(entries_, {}, [](const auto& named) {
    return std::pair(named.second.is_running, named.second.cost());
  });
  cheapest->second.ticket->end_after(ask_again_seconds);
  return entries_.extract(cheapest).mapped().job;
}

void Background::start_thread() {
  if (max_threads_ == 0)
    max_threads_ = std::clamp<std::size_t>(CoreShare::size() / cores_per_thread, 1, most_threads);
  if (threads_.size() >= std::min(max_threads_, entries_.size() + 1)) return;
  // A thread inherits its mask of signals, and the program's signals are for its own threads.
  sigset_t all;
  sigset_t callers;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  const Finally restore([&] { pthread_sigmask(SIG_SETMASK, &callers, nullptr); });
  threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

Background::Entries::iterator Background::next_to_run() {
  std::vector<std::string_view> claimed;
  for (const Entry& entry : entries_ | std::views::values) {
    if (entry.is_running) claimed.push_back(entry.job->claim);
  }
  const Clock::time_point now = Clock::now();
  auto best = entries_.end();
  for (auto next = entries_.begin(); next != entries_.end(); ++next) {
    const Entry& entry = next->second;
    if (entry.not_before > now || std::ranges::count(claimed, entry.job->claim) > 0) continue;
    if (now < (entry.job->is_optional ? optional_start_ : start_)) continue;
    if (best == entries_.end() || entry.cost() > best->second.cost()) best = next;
  }
  return best;
}

void Background::work(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "tiletune");
  cancel_waits_on(stop);
  std::call_once(cores_made_, [&] { cores_.emplace(); });

  std::unique_lock lock(mutex_);
  while (!is_stopped_) {
    const auto entry = next_to_run();
    if (entry == entries_.end()) {
      entries_.empty() ? changed_.wait(lock) : void(changed_.wait_for(lock, poll_interval));
      continue;
    }
    entry->second.is_running = true;
    std::shared_ptr<Job> job = entry->second.job;
    lock.unlock();
    const std::optional<Progress> progress = run(*job);
    lock.lock();
    record(entry, progress);
    lock.unlock();
    job.reset();
    lock.lock();
  }
}

std::optional<Progress> Background::run(Job& job) {
  ++running_count_;
  const Finally finish([&] { --running_count_; });
  try {
    return job.run({*session, counters_, cores_.value(), waiters_});
  } catch (const Cancelled&) {
    return Progress{Progress::Kind::dropped};
  } catch (const OutOfMemory&) {
    return Progress{Progress::Kind::dropped, ask_again_seconds};
  } catch (const std::exception& error) {
    log(LogLevel::warnings, "{}: {}", job.failure_message, error.what());
  } catch (...) {
    log(LogLevel::warnings, "{}: a rule threw what is no std::exception", job.failure_message);
  }
  return std::nullopt;
}

void Background::record(Entries::iterator entry, const std::optional<Progress>& progress) {
  auto& [job, ticket, not_before, is_running] = entry->second;
  const auto [kind, seconds] = progress.value_or(Progress{});
  if (!progress) failed_.set(entry->first, true);
  const bool is_crowded_out = kind == Progress::Kind::crowded_out;
  if (is_crowded_out) crowded_out_.set(entry->first, after(seconds));
  if (kind == Progress::Kind::done || kind == Progress::Kind::dropped || is_crowded_out) {
    ticket->end_after(is_crowded_out ? 0 : seconds);
    entries_.erase(entry);
    changed_.notify_all();
    return;
  }
  if (kind == Progress::Kind::improved)
    std::exchange(ticket, std::make_shared<Ticket>(job->needs_help, ticket->calls()))->end_after(0);
  not_before = after(seconds);
  is_running = false;
}

bool Background::wait(Clock::time_point deadline) {
  return hurrying([&] {
    for (;; keep_waiting()) {
      std::vector<std::shared_ptr<Resolver>> resolvers;
      {
        std::unique_lock lock(mutex_);
        start_ = optional_start_ = {};
        const auto patience = std::min<Clock::duration>(poll_interval, deadline - Clock::now());
        if (changed_.wait_for(lock, patience, [&] { return entries_.empty(); })) return true;
        for (const Entry& entry : entries_ | std::views::values) {
          if (entry.job->needs_help) resolvers.push_back(entry.job->needs_help);
        }
      }
      for (const std::shared_ptr<Resolver>& resolver : resolvers) {
        for (; resolver->help(); keep_waiting()) {
          if (Clock::now() >= deadline) return false;
        }
      }
      if (Clock::now() >= deadline) return false;
    }
  });
}

void Background::stop() {
  std::vector<std::jthread> threads;
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_stopped_, true)) return;
    threads.swap(threads_);
    changed_.notify_all();
  }
  for (std::jthread& thread : threads) thread.request_stop();
  threads.clear();

  Entries dropped;
  const std::scoped_lock lock(mutex_);
  dropped.swap(entries_);
  changed_.notify_all();
}

}  // namespace tiletune::detail

#include "tuner/dispatch/selection.h"

#include "tuner/basics/errors.h"
#include "tuner/basics/finally.h"
#include "tuner/basics/log.h"
#include "tuner/dispatch/shortage.h"
#include "tuner/kernel/key.h"
#include "tuner/kernel/space.h"
#include "tuner/process/process.h"
#include "tuner/recipe/recipe.h"

namespace tiletune::detail {
namespace {

void check_tensors(const Call& call) {
  if (std::ranges::none_of(call.arguments, &Argument::is_written)) {
    fail("no argument is marked out or inout, so there is no result to check");
  }
  // Memory that a capture allocates does not exist until the graph runs.
  const bool exists = !call.device.is_capturing(call.stream.handle);
  for (int i = 0; i < std::ssize(call.arguments); ++i) {
    const Argument& argument = call.arguments[i];
    if (argument.role == Argument::Role::constant &&
        (argument.symbol == nullptr || !argument.tensor.is_contiguous())) {
      fail("argument {} is a constant, and must be contiguous and have a name", i);
    }
    if (exists && argument.tensor.numel() != 0 && !call.device.can_reach(argument.tensor.data())) {
      fail("argument {} is not in the memory of device {} ({})", i, call.device.ordinal(),
           call.device.gpu().name);
    }
  }
}

/// How a problem with no winner gets one.
enum class Searching : std::uint8_t { never, here, queued };

Searching searching_for(Mode mode, Patience patience) {
  if (mode != Mode::tune && mode != Mode::background) return Searching::never;
  if (patience == Patience::usual) return mode == Mode::tune ? Searching::here : Searching::queued;
  return patience == Patience::preparing ? Searching::here : Searching::queued;
}

/// Each of its methods that returns a bool says whether it has made the selection.
class Selector {
 public:
  Selector(const Call& call, Patience patience, const OfflineOptions* offline)
      : call_(call),
        waits_(patience != Patience::none),
        offline_(offline),
        mode_(offline != nullptr          ? Mode::tune
              : call.stream.deterministic ? Mode::default_plan
                                          : session_.settings.mode),
        is_capturing_(call.device.is_capturing(call.stream.handle)),
        searching_(is_capturing_ ? Searching::never : searching_for(mode_, patience)),
        space_(call, mode_ == Mode::default_plan),
        lookup_(call, space_, session_, make_key(call)) {}

  Selection run() && {
    const bool writes_nothing = std::ranges::none_of(call_.arguments, [](const Argument& argument) {
      return argument.is_written() && argument.tensor.numel() != 0;
    });
    if (writes_nothing) {
      chosen_.executable =
          std::make_shared<Executable>(call_.device, CompiledPlan{}, call_.arguments);
    } else if (mode_ == Mode::default_plan) {
      use_default();
    } else if (!use_remembered() && !skip_busy_store() && !use_stored() && !use_borrowed()) {
      do_without_winner();
    }
    return std::move(chosen_);
  }

 private:
  const cache::Key& key() const { return lookup_.key(); }
  Worker& worker() const { return process_.state_of(call_.device).worker; }

  bool use_remembered() {
    if (offline_ != nullptr) return false;
    if (searching_ == Searching::queued && lookup_.offer_remembered_own(use_)) return true;
    if (!lookup_.offer_remembered_class(use_)) return false;
    if (mode_ == Mode::cached) note_miss(session_.store, key(), call_, space_);
    return true;
  }

  /// While a job writes to the store, a call leaves it to another job to look there for its winner.
  bool skip_busy_store() {
    if (searching_ != Searching::queued || !background_->is_working() || !cache::Store::is_busy() ||
        !call_.definition.spec.ignored_sizes.empty() || (waits_ && !load_default(Reach::memory))) {
      return false;
    }
    return await_search();
  }

  bool use_own() {
    if (offline_ != nullptr && (offline_->retune != 0 || !offline_->rules.empty())) {
      session_.store.write([&](cache::Database& database) {
        database.start_afresh(key(), offline_->retune, offline_->rules, offline_->same_rules);
      });
    }
    return lookup_.offer_own(offline_ != nullptr              ? Demand::thorough
                             : searching_ != Searching::never ? Demand::settled
                                                              : Demand::any,
                             use_);
  }

  bool use_stored() {
    if (use_own() || (lookup_.count_every_size() && use_own())) return true;
    lookup_.explain_miss();
    if (mode_ == Mode::cached) note_miss(session_.store, key(), call_, space_);
    return false;
  }

  bool use_borrowed() {
    const bool goes_on = searching_ != Searching::never && lookup_.own_winner() != nullptr;
    return offline_ == nullptr && !goes_on && lookup_.offer_borrowed(use_);
  }

  void do_without_winner() {
    if (mode_ == Mode::strict) {
      if (!waits_) return;
      fail("the mode is strict, and no cache has a winner, with its binary, for ({}) on {}",
           key().problem, key().gpu);
    }
    if (searching_ == Searching::never) {
      // During a capture, the default plan may not be the one on which the mode would settle.
      if (waits_ || mode_ == Mode::cached) use_default();
      return;
    }
    if (searching_ == Searching::queued) return queue_search();
    try {
      background_->hurrying([&] { tune_once(); });
    } catch (const Unavailable& obstacle) {
      if (offline_ != nullptr) throw;
      const std::string warning = fmt::format("{}: cannot tune ({}), so the default plan runs: {}",
                                              key().kernel, key().problem, obstacle.what());
      use_default();
      if (dynamic_cast<const OutOfMemory*>(&obstacle) == nullptr)
        return log(LogLevel::warnings, "{}", warning);
      session_.warn_once(key().kernel + key().problem, warning);
      chosen_.interim = until_there_is_room(call_);
    }
  }

  void queue_search() {
    if (waits_) {
      // The winner of another space, or of a part of this one, is a better guess than the default.
      const auto use_if_compiled = [&](const Offer& offer) {
        return take(offer, load(offer.plan, Reach::store));
      };
      if (lookup_.own_winner() == nullptr || !lookup_.offer_own(Demand::any, use_if_compiled))
        use_default();
    }
    if (!await_search() && !waits_) use_default();
  }

  /// Queues the search. A call that does not wait gets no plan meanwhile, unless that may be for
  /// ever.
  bool await_search() {
    std::shared_ptr<Interim> search = background_->queue_search(call_, key(), worker(), !waits_);
    if (!search) return false;
    if (!waits_ && search->is_doubtful()) use_default();
    if (!chosen_.interim) chosen_.interim = std::move(search);
    return true;
  }

  /// Waits for any other thread or process that is tuning the same thing, and uses its winner.
  void tune_once() {
    const WaitNotice notice(fmt::format("tuning {} for ({}); later calls and runs reuse the result",
                                        key().kernel, key().problem));
    const std::string claim = claim_for(key(), call_.definition.spec.borrow && offline_ == nullptr);
    const cache::Claims* const claims = session_.claims();
    std::unique_lock turn = worker().take_turn();
    // A process that is stopped, in a debugger say, keeps its claim.
    const Clock::time_point give_up = after(30 + 2 * session_.settings.budget_seconds);
    while (claims != nullptr && !claims->try_claim(claim) && Clock::now() < give_up) {
      // The claim's owner may be waiting for a search of ours, which needs the turn.
      turn.unlock();
      pause_for(Seconds(poll_interval).count());
      turn = worker().take_turn();
    }
    const Finally release([&] {
      if (claims != nullptr) claims->release(claim);
    });

    if (use_own() || use_borrowed()) return;
    if (session_.settings.cache.empty() && offline_ == nullptr) session_.warn_of_no_cache();
    const cache::Winner winner =
        tune(call_, space_, key(), session_, worker(), process_.counters, offline_);
    ++process_.counters.tuned;
    lookup_.remember(winner, Origin::tuned);
    if (lookup_.offer_remembered_own(use_)) return;
    if (compile_error_)
      fail("the winner, {}, no longer compiles:\n{}", winner.candidate, *compile_error_);
    fail("the rules refuse the winner, {}, which they allowed a moment ago", winner.candidate);
  }

  bool is_strict() const { return session_.settings.mode == Mode::strict && offline_ == nullptr; }

  /// Returns null if the plan does not compile, or if its binary is out of reach.
  std::shared_ptr<const Executable> load(const Plan& plan, Reach reach) {
    if (is_strict() || !waits_) reach = std::min(reach, Reach::store);
    const Builder builder{call_.device.compiler(), session_.store, call_.arguments, reach,
                          &session_.functions};
    const BuildRequest request{&call_.definition.source, plan};
    const Build build = std::move(builder.build({&request, 1}).front());
    process_.counters.compiled += build.is_new ? 1 : 0;
    compile_error_ = build.error;
    if (!build.compiled) return nullptr;
    return std::make_shared<Executable>(call_.device, *build.compiled, call_.arguments);
  }

  bool queue_build(const Plan& plan) {
    if (!is_capturing_ && !is_strict())
      chosen_.interim = background_->queue_build(call_, plan, !waits_);
    return chosen_.interim != nullptr;
  }

  bool load_default(Reach reach) {
    const Candidate candidate = space_.default_candidate();
    chosen_ = {
        {load(space_.plan(candidate), reach)}, Origin::default_plan, {space_.name(candidate), {}}};
    return chosen_.executable != nullptr;
  }

  void use_default() {
    if (load_default(Reach::compiler)) return;
    if (!waits_) {
      queue_build(space_.plan(space_.default_candidate()));
      return;
    }
    if (compile_error_)
      fail("the default plan, {}, does not compile:\n{}", chosen_.winner.candidate,
           *compile_error_);
    fail("the mode is strict, and no cache has the binary of the default plan for ({})",
         key().problem);
  }

  bool use(const Offer& offer) {
    if (searching_ == Searching::queued || !waits_) {
      if (take(offer, load(offer.plan, Reach::store))) return true;
      // A call that can do without the winner leaves it to be compiled in the background.
      if (!waits_ || load_default(Reach::store)) return queue_build(offer.plan);
    }
    if (take(offer, load(offer.plan, Reach::compiler))) return true;
    if (!compile_error_) {
      log(LogLevel::info,
          "{}: the winner {} suits ({}), but no cache has its binary for these sizes, which fill "
          "its vectors or its tiles otherwise",
          key().kernel, offer.winner.candidate, key().problem);
    }
    return false;
  }

  bool take(const Offer& offer, std::shared_ptr<const Executable> executable) {
    if (!executable) return false;
    const std::string& name = offer.winner.candidate;
    if (!offer.unwritten.empty()) {
      log(LogLevel::warnings,
          "{}: for ({}), the winner{}{} leaves some output unwritten ({}). Its grid may be too "
          "small; if this is meant, set partial_outputs. After mending a rule, raise version",
          key().kernel, key().problem, name.empty() ? "" : " ", name, offer.unwritten);
    }
    if (offer.origin != Origin::tuned) {
      ++process_.counters.reused;
      log(LogLevel::info, "{}: ({}) uses the {} winner {}", key().kernel, key().problem,
          offer.origin == Origin::stored ? "stored" : "borrowed", name);
    }
    chosen_ = {{std::move(executable)}, offer.origin, offer.winner, key()};
    return true;
  }

  Process& process_ = Process::get();
  const std::shared_ptr<Background> background_ = process_.background();
  Session& session_ = *background_->session;
  const Call& call_;
  const bool waits_;
  const OfflineOptions* const offline_;
  const Mode mode_;
  const bool is_capturing_;
  const Searching searching_;
  const Space space_;
  Lookup lookup_;
  const Accept use_ = [this](const Offer& offer) { return use(offer); };
  std::optional<std::string> compile_error_;
  Selection chosen_;
};

}  // namespace

Selection select(const Call& call, Patience patience) {
  check_tensors(call);
  return Selector(call, patience, nullptr).run();
}

Selection select(const Call& call, const OfflineOptions& offline) {
  check_tensors(call);
  return Selector(call, Patience::usual, &offline).run();
}

}  // namespace tiletune::detail

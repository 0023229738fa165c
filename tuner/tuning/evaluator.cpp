#include "tuner/tuning/evaluator.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <regex>

#include "tuner/basics/errors.h"
#include "tuner/basics/log.h"
#include "tuner/compile/declaration.h"

namespace tiletune::detail {
namespace {

// The trials of the search's last batch may take this share of the budget.
constexpr double last_trials_share = 0.1;

// Once the budget is spent, this many failures with no success end the search.
constexpr std::size_t max_failures_past_budget = 3;

// About as many candidates as 16 cores compile in a second.
constexpr double guest_trials_per_second = 40;

// A process that is killed loses the trials of no more than this time, or of one batch.
constexpr double seconds_between_saves = 0.5;

/// Adds what the compiler said of the plan.
void add_resources(cache::Trial& trial, const CompiledPlan& plan) {
  cache::Resources& worst = trial.resources;
  for (const cache::Function& function : plan.functions) {
    trial.functions += " " + function.id;
    worst.registers = std::max(worst.registers, function.resources.registers);
    worst.spilled_bytes = std::max(worst.spilled_bytes, function.resources.spilled_bytes);
  }
}

/// A trial knows an argument by its number. This adds the name of the parameter that takes it.
std::string with_parameters_name(const std::string& message, const Definition& definition,
                                 const Plan& plan) {
  std::smatch found;
  if (!std::regex_search(message, found, std::regex(R"(argument (\d+))"))) return message;
  for (const Launch& launch : plan.launches) {
    const std::optional<Declaration> declaration =
        find_declaration(definition.source, launch.entry);
    const std::vector<Operand>& operands = launch.operands.value();
    for (std::size_t i = 0;
         declaration && i < std::min(operands.size(), declaration->parameters.size()); ++i) {
      if (operands[i].source == Operand::Source::argument &&
          operands[i].index == std::stoi(found[1]))
        return fmt::format("{}{} ({}){}", found.prefix().str(), found.str(),
                           declaration->parameters[i].name, found.suffix().str());
    }
  }
  return message;
}

}  // namespace

Evaluator::Evaluator(const Call& call, const Space& space, std::span<const Candidate> candidates,
                     TrialTable& trials, cache::Store& store, Worker* worker, const Guest* guest,
                     Counters& counters, const TuningBudget& budget, bool saves_each_trial)
    : call_(call),
      space_(space),
      candidates_(candidates),
      trials_(trials),
      is_guest_(guest != nullptr),
      counters_(counters),
      budget_(budget),
      saves_each_trial_(saves_each_trial),
      builder_{.compiler = call.device.compiler(),
               .store = store,
               .arguments = call.arguments,
               .cores = is_guest_ ? &guest->cores : nullptr},
      supervisor_(call, worker, guest) {}

void Evaluator::save_trials() {
  if (trials_.any_passed()) trials_.save(std::nullopt);
  last_save_ = Clock::now();
}

double Evaluator::share_spent() const {
  // A guest spends most of its time waiting for its turn, so it is charged for its work instead.
  const double seconds =
      is_guest_ ? std::max(static_cast<double>(trials_.tried_count()) / guest_trials_per_second,
                           supervisor_.device_seconds())
                : seconds_since(budget_.start);
  return seconds / std::max(TuningBudget::search_share * budget_.seconds, 1e-9);
}

std::optional<std::vector<double>> Evaluator::evaluate(std::span<const std::size_t> batch) {
  std::vector<std::size_t> fresh;
  std::ranges::copy_if(batch, std::back_inserter(fresh),
                       [&](auto i) { return !trials_.contains(i); });
  if (!fresh.empty()) {
    // If the last batch could not all be compiled in time, the next cannot either.
    if ((out_of_time_ && trials_.any_passed()) || must_stop(budget_.search_deadline))
      return std::nullopt;
    save_trials();
    try_all(fresh);
    if (timer_changed_) return std::nullopt;
  }
  std::vector<double> times;
  for (const std::size_t index : batch) {
    times.push_back(trials_.has_passed(index) ? trials_.at(index).microseconds
                                              : std::numeric_limits<double>::infinity());
  }
  return times;
}

bool Evaluator::must_stop(Clock::time_point deadline) {
  const bool stop = (is_guest_ ? share_spent() > 1 : Clock::now() > deadline) &&
                    (trials_.any_passed() || trials_.tried_count() >= max_failures_past_budget);
  out_of_time_ |= stop;
  return stop;
}

void Evaluator::try_all(std::span<const std::size_t> batch) {
  const std::vector<Build> builds = build_all(batch);
  // What the budget was spent on compiling deserves its trial.
  const auto deadline =
      std::max(budget_.search_deadline, after(last_trials_share * budget_.seconds));
  for (std::size_t i = 0; i < batch.size() && !timer_changed_ && !must_stop(deadline); ++i) {
    try_one(batch[i], builds[i]);
    if (saves_each_trial_ || seconds_since(last_save_) > seconds_between_saves) save_trials();
  }
}

std::vector<Build> Evaluator::build_all(std::span<const std::size_t> batch) {
  supervisor_.stand_by();
  std::vector<BuildRequest> requests;
  for (const std::size_t index : batch)
    requests.push_back(request_for(space_.plan(candidates_[index])));
  requests.front().required = true;
  const bool opening = !supervisor_.is_open();
  const std::optional<Plan> reference = opening ? known_reference() : std::nullopt;
  if (reference) requests.push_back(request_for(*reference, true));
  if (opening) requests.push_back(TrialKernels::build_request());

  std::vector<Build> builds =
      builder_.build(requests, is_guest_ ? Clock::time_point::max() : budget_.search_deadline);
  for (const Build& build : builds | std::views::take(batch.size())) {
    counters_.compiled += build.is_new ? 1 : 0;
    if (build.compiled) check_arguments(*build.compiled, call_.arguments);
  }
  log(LogLevel::trials, "{}: {} candidates built after {:.2f} s", call_.definition.spec.name,
      batch.size(), seconds_since(budget_.start));
  if (opening) {
    supervisor_.open(builds.back());
    log(LogLevel::trials, "{}: ready for trials after {:.2f} s, timed with {}",
        call_.definition.spec.name, seconds_since(budget_.start), supervisor_.timer());
    if (reference) adopt_reference(builds[batch.size()]);
    timer_changed_ = trials_.keep_times_of(supervisor_.timer());
  }
  return builds;
}

void Evaluator::build_recalled(std::vector<std::size_t> indices) {
  std::erase_if(indices, [&](std::size_t index) { return compiled_.contains(index); });
  if (indices.empty()) return;
  const std::vector<Build> builds = build_all(indices);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (const auto& plan = builds[i].compiled) compiled_.emplace(indices[i], *plan);
  }
}

BuildRequest Evaluator::request_for(Plan plan, bool required) const {
  return {&call_.definition.source, std::move(plan), required};
}

std::optional<Plan> Evaluator::known_reference() const {
  if (auto plan = space_.reference_plan()) return plan;
  const std::vector<std::size_t> trusted = trials_.fastest();
  return trusted.empty() ? std::nullopt : std::optional(space_.plan(candidates_[trusted.front()]));
}

void Evaluator::adopt_reference(const Build& build) {
  if (build.error) fail("the reference does not compile:\n{}", *build.error);
  check_arguments(build.compiled.value(), call_.arguments);
  const Verdict verdict = supervisor_.set_reference(*build.compiled);
  if (verdict.status != status::ok) fail("the reference {}: {}", verdict.status, verdict.detail);
  unwritten_ = verdict.detail;
  if (call_.definition.spec.reference) return;
  for (const std::size_t index : trials_.fastest()) trials_.at(index).detail = unwritten_;
}

Verdict Evaluator::promote(const CompiledPlan& plan) {
  const Verdict verdict = supervisor_.set_reference(plan);
  if (verdict.status != status::ok) return verdict;
  unwritten_ = verdict.detail;
  for (const std::size_t index : trials_.fastest()) {
    if (trials_.at(index).detail.empty()) continue;
    cache::Trial& trial = trials_.revise(index);
    trial.status = status::incomplete;
    trial.microseconds = 0;
  }
  return verdict;
}

void Evaluator::try_one(std::size_t index, const Build& build) {
  if (!build.compiled && !build.error) {
    out_of_time_ = true;
    return;
  }
  Verdict verdict = build.error ? Verdict{status::does_not_compile, *build.error} : Verdict{};
  // Until there is a reference, the first candidate that runs cleanly becomes it.
  const bool becomes_reference = build.compiled && !supervisor_.has_reference();
  if (becomes_reference) verdict = promote(*build.compiled);
  if (verdict.status == status::ok) verdict = supervisor_.try_candidate(build.compiled.value());
  if (becomes_reference &&
      (verdict.status == status::wrong || verdict.status == status::incomplete)) {
    throw Unrepeatable("its results differ from run to run by more than the tolerance");
  }
  if (verdict.writes_more) {
    if (Verdict second = promote(build.compiled.value()); second.status != status::ok)
      throw Unavailable("a candidate that had passed now " + second.status);
  }
  if (verdict.status == status::ok) verdict.detail = unwritten_;
  if (verdict.status == status::out_of_bounds)
    verdict.detail =
        with_parameters_name(verdict.detail, call_.definition, build.compiled.value().plan);

  cache::Trial trial{space_.name(candidates_[index]), verdict.status, verdict.detail,
                     supervisor_.timer(), verdict.microseconds};
  trial.resources.occupancy = verdict.occupancy;
  if (build.compiled) add_resources(trial, *build.compiled);
  // A fault is costly to repeat, so it is stored at once. Until the reference has run, though,
  // the caller's data may be to blame.
  trials_.add(index, trial, verdict.is_fatal() && supervisor_.has_reference());
  if (passed(trial)) {
    ++counters_.timed;
    compiled_.emplace(index, build.compiled.value());
    log(LogLevel::trials, "  {:10.2f} us  {}", trial.microseconds, trial.candidate);
  } else {
    log(LogLevel::trials, "  {:>13}  {}: {}: {}", "rejected", trial.candidate, trial.status,
        trial.detail);
  }
}

double Evaluator::copy_microseconds() {
  if (copy_microseconds_ == 0 && supervisor_.is_open())
    copy_microseconds_ = supervisor_.time_copy();
  return copy_microseconds_;
}

const CompiledPlan* Evaluator::compiled(std::size_t index) const {
  const auto found = compiled_.find(index);
  return found == compiled_.end() ? nullptr : &found->second;
}

}  // namespace tiletune::detail

#include <regex>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/operators.h"
#include "cli/output.h"
#include "tuner/dispatch.h"
#include "tuner/key.h"
#include "tuner/process.h"
#include "tuner/selection.h"

namespace tiletune::cli {
namespace {

std::vector<Case> selected_cases(const RunOptions& options) {
  std::vector<Case> cases = read_workload(options.file);
  try {
    const std::regex only(options.only);
    std::erase_if(cases, [&](const Case& one) { return !std::regex_search(one.name, only); });
  } catch (const std::regex_error& error) {
    throw Misuse(
        fmt::format("--only {} is not a regular expression: {}", options.only, error.what()));
  }
  if (cases.empty()) {
    throw Misuse(fmt::format("{} has no case{}{}", options.file.string(),
                             options.only.empty() ? "" : " that matches ", options.only));
  }
  return cases;
}

struct Result {
  cache::Entry entry;
  bool was_tuned;
  double seconds;
};

/// One result for each kernel that the operator calls.
std::vector<Result> tune_case(const Case& workload_case) {
  const Invocation invoke = bind_operator(workload_case);
  std::vector<Input> inputs;
  std::vector<TensorView> views;
  views.reserve(workload_case.inputs.size());
  for (const InputSpec& spec : workload_case.inputs)
    views.push_back(inputs.emplace_back(spec, views.size()).view);

  std::vector<Result> results;
  detail::intercept([&] { invoke(views); },
                    [&](const detail::Call& call) {
                      const auto start = detail::Clock::now();
                      const detail::Selection selection =
                          detail::select(call, detail::Effort::exact);
                      results.push_back({{detail::make_key(call), selection.winner},
                                         selection.origin == detail::Origin::tuned,
                                         detail::seconds_since(start)});
                      // The operator's next kernel may read what this one writes.
                      detail::launch(call, *selection.executable);
                    });
  synchronize();
  return results;
}

/// A first call goes on without a cache, but here the cache is the whole point.
void require_cache() {
  const auto session = detail::Process::get().session();
  if (!session->store.is_persistent()) {
    throw Error(
        fmt::format("the winners cannot be stored in the cache \"{}\"; choose another with --cache",
                    session->settings.cache.string()));
  }
}

}  // namespace

ExitCode run(const RunOptions& options, bool json) {
  const std::vector<Case> cases = selected_cases(options);
  synchronize();  // So that a missing GPU is reported once, and not for every case.
  require_cache();

  Json rows = Json::array();
  int failed = 0;
  for (const Case& workload_case : cases) {
    try {
      for (const auto& [entry, was_tuned, seconds] : tune_case(workload_case)) {
        const char* const status = was_tuned ? "tuned" : "reused";
        rows.push_back({{"name", workload_case.name}, {"status", status}, {"seconds", seconds}});
        rows.back().update(to_json(entry));
        if (!json)
          fmt::print("{:40} {:6} in {:5.2f} s {}\n", workload_case.name, status, seconds,
                     summary(entry.winner));
      }
    } catch (const Error& error) {
      ++failed;
      rows.push_back({{"name", workload_case.name}, {"status", "failed"}, {"error", error.what()}});
      fmt::print(stderr, "{:40} failed: {}\n", workload_case.name, error.what());
    }
    std::fflush(stdout);
    require_cache();
  }

  const auto [compiled, timed, tuned, reused] = stats();
  if (json) {
    print_json({{"compiled", compiled},
                {"timed", timed},
                {"tuned", tuned},
                {"reused", reused},
                {"failed", failed},
                {"cases", rows}});
  } else {
    fmt::print("problems: {} tuned, {} reused, {} failed; candidates: {} compiled, {} timed\n",
               tuned, reused, failed, compiled, timed);
  }
  return failed == 0 ? success : partial_failure;
}

}  // namespace tiletune::cli

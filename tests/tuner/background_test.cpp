// What calls get in the background mode, and from `run_if_ready`.

#include "tuner/background/background.h"

#include <numeric>

#include "tests/support/fixture.h"
#include "tests/support/gate.h"
#include "tuner/dispatch/dispatch.h"

namespace tiletune::test {
namespace {

using ::testing::FieldsAre;

class InBackground : public Fresh {
 protected:
  InBackground() { restart(Mode::background); }

  static KernelSpec lending(KernelSpec spec = probe_spec()) {
    spec.borrow = true;
    return spec;
  }

  /// The cost of the candidate that ran, or 0 if none was ready.
  static int run_if_ready(const Probe& probe) {
    const Tensor x = tensor_of({10}, DType::float32, std::vector(10, 2));
    const Tensor mark = tensor_of({1}, DType::float64, std::vector{1});
    const bool ran =
        detail::run_if_ready([&] { probe.kernel()({}, in(x), out(x), out(mark), 10, 1); });
    EXPECT_THAT(x.read<int>(), Each(ran ? 3 : 2));
    return cost_of(mark);
  }
};

TEST_F(InBackground, TheDefaultPlanRunsAtOnceAndThenTheWinner) {
  Gate gate;
  const Probe probe(gate.guard(probe_spec()));
  EXPECT_TRUE(wait_for_tuning(0));
  EXPECT_EQ(probe.run(100), 16);
  EXPECT_EQ(probe.run(100), 16);
  EXPECT_THAT(counted(), FieldsAre(1, 0, 0, 0));
  EXPECT_FALSE(wait_for_tuning(0.05));

  gate.open();
  EXPECT_TRUE(wait_for_tuning());
  EXPECT_THAT(counted(), FieldsAre(2, 3, 1, 0));
  EXPECT_EQ(probe.run(100), 1);
  EXPECT_THAT(counted(), FieldsAre(0, 0, 0, 0));

  for (const Mode mode : {Mode::background, Mode::strict}) {
    restart(mode);
    EXPECT_EQ(probe.run(100), 1);
    EXPECT_TRUE(wait_for_tuning(0));
    EXPECT_THAT(counted(), FieldsAre(0, 0, 0, 1));
  }
}

TEST_F(InBackground, TheTimeToWaitIsChecked) {
  EXPECT_THAT(error_of([] { wait_for_tuning(-1); }), HasSubstr("must not be negative"));
  EXPECT_THAT(error_of([] { wait_for_tuning(NAN); }), HasSubstr("nan"));
  EXPECT_TRUE(wait_for_tuning(INFINITY));
}

TEST_F(InBackground, ASizeClassIsSearchedOnceAndThenLendsFromMemory) {
  const Probe probe(lending());
  for (int size = 65; size <= 80; ++size) probe.run(size);
  wait_for_tuning();
  EXPECT_EQ(counted().tuned, 1);
  EXPECT_EQ(probe.run(81), 1);

  const std::scoped_lock no_queries(cache::Store::mutex());
  for (int size = 82; size <= 128; ++size) EXPECT_EQ(probe.run(size), 1);
  EXPECT_TRUE(wait_for_tuning(0));
}

TEST_F(InBackground, AnExactWinnerComesBeforeARememberedLender) {
  restart(Mode::tune);
  Probe(probe_spec({1})).run(100);
  Probe(probe_spec({8})).run(101);
  restart(Mode::cached);
  const Probe probe(lending());
  EXPECT_EQ(probe.run(102), 1);
  EXPECT_EQ(probe.run(101), 8);
  EXPECT_EQ(probe.run(103), 1);
}

TEST_F(InBackground, TheWinnerOfASmallerSpaceRunsWhileTheRestIsTried) {
  restart(Mode::tune);
  Probe(probe_spec({16, 8})).run(10);
  restart(Mode::background);
  counted();
  const Probe probe;
  EXPECT_EQ(probe.run(10), 8);
  wait_for_tuning();
  EXPECT_EQ(probe.run(10), 1);
  EXPECT_EQ(counted().timed, 1);
}

TEST_F(InBackground, AWinnerWithNoBinaryIsCompiledWhileTheDefaultRuns) {
  const Probe probe;
  probe.run(10);
  wait_for_tuning();
  sql(cache_, "DELETE FROM functions WHERE id = (SELECT trim(functions) FROM winners)");
  restart();
  counted();
  EXPECT_EQ(probe.run(10), 16);
  wait_for_tuning();
  EXPECT_EQ(probe.run(10), 1);
  EXPECT_THAT(counted(), FieldsAre(1, 0, 0, 1));
}

TEST_F(InBackground, DeterministicCallsAreNeverSwitched) {
  const Probe probe;
  Stream stream;
  stream.deterministic = true;
  EXPECT_EQ(probe.run(10, 1, 0, stream), 16);
  EXPECT_TRUE(wait_for_tuning(0));
  probe.run(10);
  wait_for_tuning();
  EXPECT_EQ(probe.run(10), 1);
  EXPECT_EQ(probe.run(10, 1, 0, stream), 16);
}

TEST_F(InBackground, PrepareTunesOnTheCallingThread) {
  const Probe probe;
  const Tensor x({10});
  x.write(std::vector(10, 1));
  prepare([&] {
    probe.kernel()({}, in(x), out(Tensor({10})), out(Tensor({1}, DType::float64)), 10L, 1.0f);
  });
  EXPECT_EQ(counted().tuned, 1);
  EXPECT_EQ(probe.run(10), 1);
}

TEST_F(InBackground, TheCostliestProblemsComeFirstAndTheCheapestLeaveAFullQueue) {
  // Each thread is held up by a search, so that the order of the rest is decided together.
  Gate gate;
  std::vector<Probe> blockers;
  while (blockers.size() < 4)
    blockers.emplace_back(gate.guard(probe_spec({1}))).run(100000 + std::ssize(blockers));
  ASSERT_TRUE(gate.await_arrival());

  // A search gets no further than its first rule, so that five hundred take no time.
  std::vector<std::int64_t> order;
  KernelSpec spec = probe_spec({1});
  spec.reference = [&](const Problem& problem) -> Plan {
    order.push_back(problem.numel(0));
    throw Error("enough");
  };
  const Probe probe(spec);
  constexpr auto room = static_cast<std::int64_t>(detail::Background::max_jobs) - 4;
  for (int i = 0; i < 10000; i += 100) probe.run(90);
  for (std::int64_t size = 100; size < 150 + room; ++size) probe.run(size);
  log_of([&] {
    gate.open();
    wait_for_tuning();
  });

  ASSERT_EQ(order.size(), room);
  EXPECT_LT(std::ranges::find(order, 90) - order.begin(), 4);
  EXPECT_GT(std::reduce(order.begin() + 4, order.begin() + 50),
            std::reduce(order.end() - 100, order.end()));
  EXPECT_THAT(order, Each(::testing::AnyOf(90, ::testing::Gt(150))));
}

TEST_F(InBackground, ASearchSeesTheIndicesAsTheyWereAtTheCall) {
  const Kernel kernel({
      .source = R"(
template <class Config> __global__ void pick(const float* x, int* index, float* y, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    y[i] = index[i] == n - 1 - i ? x[index[i]] : Config::variant;
    index[i] = -1;
  }
})",
      .entry = "pick",
      .space = {{"variant", {1, 2}}},
      .grid = [](const Config&, const Problem&) { return 1; },
      .block = [](const Config&, const Problem&) { return 32; },
  });
  {
    constexpr int count = 30000;  // The floats are longer than their sample.
    std::vector<int> reversed(count);
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    kernel({}, in(tensor_of({count}, DType::float32, random_values(count))),
           inout(tensor_of({count}, DType::int32, reversed)), out(Tensor({count})), count);
  }
  wait_for_tuning();
  EXPECT_THAT(sql(cache_, "SELECT status FROM trials"), ElementsAre("ok", "ok"));
}

TEST_F(InBackground, IntegersTooManyToKeepAreRepeatedByWholeRows) {
  const Kernel kernel({
      .source = R"(
template <class Config> __global__ void ends(const int* x, int* y) {
  *y = x[1000 * (9000 - 1 - threadIdx.x * 200) + 999] == 7 ? 0 : Config::variant;
})",
      .entry = "ends",
      .space = {{"variant", {1, 2}}},
      .grid = [](const Config&, const Problem&) { return 1; },
      .block = [](const Config&, const Problem&) { return 32; },
  });
  const Tensor x({9000, 1000}, DType::int32);
  std::vector<int> values(x.numel());
  for (std::size_t i = 999; i < values.size(); i += 1000) values[i] = 7;
  x.write(values);
  kernel({}, in(x), out(Tensor({1}, DType::int32)));
  wait_for_tuning();
  EXPECT_THAT(sql(cache_, "SELECT status FROM trials"), ElementsAre("ok", "ok"));
}

TEST_F(InBackground, RulesEndWithTheirKernel) {
  Gate gate;
  const Probe blocker(gate.guard(probe_spec({1})));
  blocker.run(1000);
  for (int size = 1; size < 9; ++size) {
    const auto alive = std::make_shared<int>();
    KernelSpec spec = probe_spec({1});
    spec.valid = [is_alive = std::weak_ptr(alive)](const Config&, const Problem&) {
      EXPECT_FALSE(is_alive.expired());
      return true;
    };
    Probe(spec).run(size);
  }
  gate.open();
  EXPECT_TRUE(wait_for_tuning());
}

TEST_F(InBackground, RulesThatNeedTheCallerRunAFewAtEachCall) {
  std::atomic<int> rule_calls = 0;
  KernelSpec spec = probe_spec();
  spec.space.push_back({"unused", std::vector<std::int64_t>(1000)});
  std::iota(spec.space[1].values.begin(), spec.space[1].values.end(), 0);
  spec.rules_in_background = false;
  spec.valid = [&, caller = std::this_thread::get_id()](const Config& c, const Problem&) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    ++rule_calls;
    return c["unused"] == 0 && c["cost"] != 8;
  };
  const Probe probe(spec);
  for (int call = 0; call < 3; ++call) {
    EXPECT_EQ(probe.run(10), 16);
    EXPECT_THAT(rule_calls.exchange(0), AllOf(::testing::Gt(20), ::testing::Lt(40)));
  }

  // With no more calls, what is in hand is searched, and that winner is not the last word.
  ASSERT_TRUE(eventually([&] { return sql(cache_, "SELECT space FROM winners").size() == 1; }));
  EXPECT_THAT(sql(cache_, "SELECT space FROM winners"), ElementsAre("provisional"));
  EXPECT_TRUE(wait_for_tuning());
  EXPECT_EQ(probe.run(10), 1);
  EXPECT_THAT(counted(), FieldsAre(2, 2, 1, 0));
}

TEST_F(InBackground, ShapesThatNeverRepeatStillRunTheRulesOfTheirClass) {
  KernelSpec spec = lending();
  spec.space.push_back({"unused", std::vector<std::int64_t>(100)});
  std::iota(spec.space[1].values.begin(), spec.space[1].values.end(), 0);
  spec.rules_in_background = false;
  spec.valid = [](const Config& c, const Problem&) { return c["unused"] == 0; };
  const Probe probe(spec);
  for (int size = 129; size < 200; size += 2) probe.run(size);
  EXPECT_TRUE(eventually([&] { return counted().tuned == 1; }));
}

TEST_F(InBackground, EachKernelWhoseResultsVaryGetsAWarning) {
  const std::string log = log_of([] {
    for (const char* name : {"first", "second"}) {
      const Kernel kernel(
          {.name = name,
           .source = "template <class Config> __global__ void k(long long* y) { *y = clock64(); }",
           .entry = "k",
           .space = {{"threads", {1}}},
           .grid = [](const Config&, const Problem&) { return 1; }});
      kernel({}, out(Tensor({1}, DType::int64)));
      wait_for_tuning();
    }
  });
  EXPECT_EQ(occurrences(log, "differ from run to run"), 2) << log;
}

TEST_F(InBackground, ASearchThatFailsCostsOneWarningAndIsNotRepeated) {
  KernelSpec spec = probe_spec();
  spec.reference = [](const Problem&) -> Plan { throw std::logic_error("no such luck"); };
  const Probe probe(spec);
  const std::string log = log_of([&] {
    for (int round = 0; round < 3; ++round) {
      EXPECT_EQ(probe.run(10), 16);
      wait_for_tuning();
    }
  });
  EXPECT_EQ(occurrences(log, "warning"), 1) << log;
  EXPECT_THAT(log, AllOf(HasSubstr("probe: cannot tune"), HasSubstr("no such luck")));
}

TEST_F(InBackground, WithNoWorkerTrialsRunInThisProcess) {
  restart([](Settings& s) { s.worker = false; });
  const Probe probe;
  probe.run(10);
  wait_for_tuning();
  EXPECT_EQ(probe.run(10), 1);
}

TEST_F(InBackground, RunIfReadyQueuesAndCompilesNothingInTheCaller) {
  for (const Mode mode : {Mode::tune, Mode::background}) {
    restart([&](Settings& s) {
      s.mode = mode;
      s.cache = directory_ / (mode == Mode::tune ? "tune" : "background");
    });
    Gate gate;
    const Probe probe(gate.guard(probe_spec()));
    EXPECT_EQ(run_if_ready(probe), 0);
    EXPECT_EQ(run_if_ready(probe), 0);
    EXPECT_THAT(counted(), FieldsAre(0, 0, 0, 0));
    gate.open();
    wait_for_tuning();
    EXPECT_EQ(run_if_ready(probe), 1);
    EXPECT_THAT(counted(), FieldsAre(3, 3, 1, 0));
  }
}

TEST_F(InBackground, ASearchStartsAfterAShortPause) {
  std::atomic<detail::Clock::time_point> first_rule{};
  KernelSpec spec = probe_spec();
  spec.valid = [&, caller = std::this_thread::get_id()](const Config&, const Problem&) {
    detail::Clock::time_point never{};
    if (std::this_thread::get_id() != caller)
      first_rule.compare_exchange_strong(never, detail::Clock::now());
    return true;
  };
  const Probe probe(spec);
  restart(Mode::default_plan);
  probe.run(100);
  restart(Mode::background);
  const auto earliest = detail::after(0.1);
  probe.run(100);
  EXPECT_TRUE(eventually([&] { return counted().tuned > 0; }));
  EXPECT_GE(first_rule.load(), earliest);
}

TEST_F(InBackground, WhatRunIfReadyQueuesStartsAfterAPause) {
  const Probe probe;
  const auto start = detail::Clock::now();
  EXPECT_EQ(run_if_ready(probe), 0);
  EXPECT_TRUE(eventually([&] { return counted().compiled > 0; }));
  EXPECT_GE(detail::seconds_since(start), 1.5);
}

TEST_F(InBackground, RunIfReadyTunesOnlyInTheModesThatDo) {
  const Probe probe;
  restart(Mode::strict);
  EXPECT_EQ(run_if_ready(probe), 0);
  EXPECT_TRUE(wait_for_tuning(0));
  restart(Mode::default_plan);
  EXPECT_EQ(run_if_ready(probe), 0);
  wait_for_tuning();
  EXPECT_EQ(run_if_ready(probe), 16);
  restart(Mode::cached);
  EXPECT_EQ(run_if_ready(probe), 16);
  EXPECT_THAT(counted(), FieldsAre(1, 0, 0, 0));
}

TEST_F(InBackground, RunIfReadyLaunchesNothingUnlessEveryKernelIsReady) {
  const Probe probe;
  const Tensor x = tensor_of({10}, DType::float32, std::vector(10, 0));
  const Tensor mark({1}, DType::float64);
  const auto add_to_first = [&](std::int64_t count) {
    const TensorView part = x.as_strided({count}, {1});
    probe.kernel()({}, in(part), out(part), out(mark), count, 1);
  };
  prepare([&] { add_to_first(10); });
  const auto both = [&] {
    add_to_first(10);
    add_to_first(5);
  };
  EXPECT_FALSE(detail::run_if_ready(both));
  EXPECT_THAT(x.read<int>(), Each(0));
  wait_for_tuning();
  EXPECT_TRUE(detail::run_if_ready(both));
  EXPECT_THAT(x.read<int>(), ElementsAre(2, 2, 2, 2, 2, 1, 1, 1, 1, 1));
}

}  // namespace
}  // namespace tiletune::test

// Winners take over from the background while calls go on. These also run under ThreadSanitizer.

#include <random>

#include "tests/support/fixture.h"
#include "tests/support/gate.h"
#include "tuner/dispatch/dispatch.h"

namespace tiletune::test {
namespace {

class Handover : public Fresh {
 protected:
  Handover() { restart(Mode::background); }
};

TEST_F(Handover, EveryThreadSwitchesToTheWinnerAndNeverBack) {
  const Probe probe(probe_spec({2, 1}));
  std::atomic<bool> is_tuned = false;
  probe.run(10);
  std::vector<std::jthread> threads;
  while (threads.size() < 4) {
    threads.emplace_back([&] {
      for (int last = 2, calls_since = 0; calls_since < 5; calls_since += is_tuned ? 1 : 0) {
        const int cost = probe.run(10);
        EXPECT_LE(cost, calls_since > 0 ? 1 : last);
        last = cost;
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      }
    });
  }
  is_tuned = wait_for_tuning();
  EXPECT_EQ(counted().tuned, 1);
}

TEST_F(Handover, EveryResultIsRightOnARandomScheduleOfCallsKillsAndSettings) {
  restart([](Settings& s) { s.log = LogLevel::off; });
  std::vector<Probe> probes;
  for (const bool rules_in_background : {true, false}) {
    KernelSpec spec = probe_spec({4, 1});
    spec.version = static_cast<int>(probes.size());
    spec.borrow = spec.rules_in_background = rules_in_background;
    probes.emplace_back(spec);
  }
  constexpr std::array sizes{5, 6, 40, 50};

  // Probe::run checks its own result.
  const auto act = [&](std::mt19937& random) {
    const Probe& probe = probes[random() % probes.size()];
    const int size = sizes[random() % sizes.size()];
    Stream deterministic;
    deterministic.deterministic = true;
    const auto choice = random() % 100;
    if (choice < 70) return void(probe.run(size, static_cast<float>(random() % 9)));
    if (choice < 75) return [&] { EXPECT_EQ(probe.run(size, 1, 0, deterministic), 4); }();
    if (choice < 80) return void(Probe(probe_spec({4, 1})).run(size));
    if (choice < 83) return void(kill_workers());
    if (choice < 84) return restart(random() % 3 == 0 ? Mode::cached : Mode::background);
    wait_for_tuning(0.05);
  };
  {
    std::vector<std::jthread> threads;
    while (threads.size() < 3) {
      threads.emplace_back([&, seed = threads.size()] {
        std::mt19937 random(seed);
        for (int step = 0; step < 300; ++step) act(random);
      });
    }
  }

  restart(Mode::background);
  for (const bool is_tuned : {false, true}) {
    for (const Probe& probe : probes) {
      for (const int size : sizes) EXPECT_LE(probe.run(size), is_tuned ? 1 : 4);
    }
    EXPECT_TRUE(wait_for_tuning());
  }
  EXPECT_THAT(sql(cache_, "SELECT status FROM trials"), Each("ok"));
}

}  // namespace
}  // namespace tiletune::test

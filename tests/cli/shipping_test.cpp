// The whole path: note misses, tune them, ship the cache and start in strict mode.

#include <sys/prctl.h>
#include <unistd.h>

#include "tests/cli/tune_offline.h"

namespace tiletune::test {
namespace {

namespace fs = std::filesystem;

class Shipping : public TuneOffline {
 protected:
  void note_misses(const std::function<void()>& calls) {
    restart([&](Settings& s) {
      s.mode = Mode::cached;
      s.misses = misses_;
    });
    calls();
    EXPECT_EQ(counted().timed, 0);
  }

  /// Returns the counters of the run.
  Json tune_and_ship() {
    const Json counters = run_for_json({"run", misses_, "--cache", shipped_});
    fs::remove(shipped_.string() + ".lock");
    fs::permissions(shipped_, fs::perms{0444});
    fs::permissions(shipped_.parent_path(), fs::perms{0555});
    restart([&](Settings& s) {
      s.mode = Mode::strict;
      s.cache = directory_ / "home" / "own.sqlite";
      s.shipped_caches = {shipped_};
    });
    return counters;
  }

  void TearDown() override {
    if (fs::exists(shipped_)) fs::permissions(shipped_.parent_path(), fs::perms::owner_all);
  }

  const fs::path misses_ = directory_ / "misses.sqlite";
  const fs::path shipped_ = directory_ / "opt" / "shipped.sqlite";
};

TEST_F(Shipping, ServesAnOperatorAnExpressionAndAUsersKernel) {
  int cost = 0;
  const auto program = [&] {
    const Tensor x = tensor_of({2, 4}, DType::float32, std::vector(8, 3));
    softmax(x, 1, x);
    assign(x, x * 8 + 1);
    cost = Probe().run(100, 1, 1);
    return x.read<float>() == std::vector<float>(8, 3);
  };
  note_misses([&] { EXPECT_TRUE(program()); });
  EXPECT_EQ(cost, 16);
  const std::size_t missed = run_for_json({"list", "--misses", "--cache", misses_}).size();
  EXPECT_GE(missed, 3);
  EXPECT_EQ(tune_and_ship()["tuned"], missed);

  EXPECT_TRUE(program());
  EXPECT_EQ(cost, 1);
  const Stats gained = counted();
  EXPECT_EQ(gained.compiled + gained.timed + gained.tuned, 0);
  EXPECT_EQ(gained.reused, missed);
  EXPECT_THAT(error_of([] { Probe().run(7); }), HasSubstr("the mode is strict"));
}

TEST_F(Shipping, WorksForAnotherUserBeneathTheirOwnCache) {
  if (on_gpu() || getuid() != 0) GTEST_SKIP() << "it needs to fork and become another user";
  note_misses([] { Probe().run(100); });
  tune_and_ship();
  fs::permissions(directory_, fs::perms::all);
  EXPECT_TRUE(succeeds(fork_to([] {
    constexpr uid_t nobody = 65534;
    if (setgid(nobody) != 0 || setuid(nobody) != 0) return false;
    prctl(PR_SET_DUMPABLE, 1);  // As a program started by that user would be.
    if (Probe().run(100) != 1 || stats().compiled != 0) return false;
    restart([](Settings& s) {
      s.mode = Mode::tune;
      s.worker = false;  // The checkout may be closed to that user.
    });
    return Probe().run(100) == 1 && Probe().run(200) == 1 && stats().tuned == 1;
  })));
  EXPECT_THAT(sql(settings().cache, "SELECT substr(problem, 1, 15) FROM problems"),
              ElementsAre("in float32[200]"));
  EXPECT_THAT(std::vector(fs::directory_iterator(shipped_.parent_path()), {}),
              ::testing::SizeIs(1));
}

TEST_F(Shipping, AMissKeepsTheRulesTheReferenceAndTheIndices) {
  // It is right only if the indices are, and `wrong` agrees with nothing but itself.
  const Kernel kernel({
      .source = R"(
template <class Config>
__global__ void pick(const int* index, int* y) { *y = index[0] == 7 && index[1] == -3 ? Config::wrong : 0; })",
      .entry = "pick",
      .space = {{"wrong", {1, 0, 2}}},
      .valid = [](const Config& c, const Problem&) { return c["wrong"] != 2; },
      .grid = [](const Config&, const Problem&) { return 1; },
      .block = [](const Config&, const Problem&) { return 1; },
      .reference =
          [](const Problem&) { return Plan{.launches = {{"pick", {{"wrong", 0}}, 1, 1}}}; },
  });
  note_misses([&] {
    for (int repeat = 0; repeat < 2; ++repeat) {
      restart();
      kernel({}, in(tensor_of({2}, DType::int32, std::vector{7, -3})),
             out(Tensor({1}, DType::int32)));
    }
  });
  EXPECT_THAT(sql(misses_, "SELECT count FROM misses"), ElementsAre("2"));
  run_for_json({"run", misses_, "--cache", misses_});
  EXPECT_THAT(sql(misses_, "SELECT candidate || ' ' || status FROM trials ORDER BY candidate"),
              ElementsAre("wrong=0 ok", "wrong=1 differs from the reference"));
  EXPECT_THAT(run({"run", misses_}).output, HasSubstr("no misses"));
}

TEST_F(Shipping, AMissFromElsewhereOrDamagedSaysSo) {
  note_misses([] {
    for (const int size : {1, 2, 3}) Probe().run(size);
  });
  sql(misses_, "UPDATE problems SET gpu = 'Another' WHERE id = 1");
  sql(misses_, "UPDATE misses SET plans = substr(plans, 1, 99) WHERE problem_id = 2");
  const Outcome outcome = run({"run", misses_});
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors,
              AllOf(HasSubstr("differs in the GPU (\"Another\""), HasSubstr("damaged")));
  EXPECT_THAT(outcome.output, HasSubstr("1 tuned, 0 reused, 2 failed"));
}

}  // namespace
}  // namespace tiletune::test

#include "tuner/search/search.h"

#include <fmt/core.h>

#include <numeric>
#include <random>
#include <set>

#include "tests/support/fixture.h"
#include "tests/support/probe.h"
#include "tests/support/programs.h"

namespace tiletune::test {
namespace {

using detail::Candidate;

class Searching : public ::testing::Test {
 protected:
  void add_cube(int side) {
    std::vector<std::int64_t> values(side);
    std::iota(values.begin(), values.end(), 1);
    for (int i = 0; i < side * side * side; ++i)
      candidates_.push_back(
          {static_cast<int>(algorithms_.size()), {i % side, i / side % side, i / side / side}});
    algorithms_.push_back({.space = {{"x", values}, {"y", values}, {"z", values}}});
  }

  /// Returns the positions tried, in order.
  std::vector<std::size_t> run(const std::vector<std::size_t>& starts,
                               std::optional<std::size_t> limit,
                               const std::function<double(const Candidate&)>& time,
                               Search kind = Search::guided) {
    std::vector<std::size_t> tried;
    batches_ = 0;
    const auto evaluate = [&](std::span<const std::size_t> batch) {
      ++batches_;
      std::vector<double> times;
      for (const std::size_t index : batch)
        times.push_back(time(candidates_[tried.emplace_back(index)]));
      return times;
    };
    detail::SearchTask task{algorithms_, candidates_, starts, evaluate, limit};
    task.good_enough = [&] { return good_enough_; };
    detail::search(task, kind);
    EXPECT_EQ(std::set(tried.begin(), tried.end()).size(), tried.size());
    EXPECT_EQ(tried.at(0), starts.front());
    return tried;
  }

  std::vector<Algorithm> algorithms_;
  std::vector<Candidate> candidates_;
  std::size_t batches_ = 0;
  double good_enough_ = 0;
};

TEST_F(Searching, TriesAllOfASmallSpaceWithTheDefaultFirst) {
  add_cube(4);
  EXPECT_EQ(run({21}, {}, [](auto&) { return 1; }).size(), 64);
  EXPECT_THAT(run({21}, 3, [](auto&) { return 1; }), ElementsAre(21, 5, 17));
}

TEST_F(Searching, EndsAfterOneBatchWithNoGainOnlyWhereItsBestIsGoodEnough) {
  add_cube(10);
  good_enough_ = 5;
  EXPECT_EQ(run({21}, {}, [](auto&) { return 5; }).size(), 32);
  EXPECT_GT(run({21}, {}, [](auto&) { return 6; }).size(), 48);
  EXPECT_EQ(run({21}, 70, [](auto&) { return 5; }).size(), 70);
}

TEST_F(Searching, FindsTheBottomOfABowlInEitherAlgorithmInFullBatches) {
  add_cube(10);
  add_cube(10);
  std::mt19937 random(1);
  for (int repeat = 0; repeat < 10; ++repeat) {
    const std::size_t best = random() % 2000;
    const auto tried =
        run({random() % 1000, 1000 + random() % 1000}, {}, [&](const Candidate& one) {
          return one.algorithm == candidates_[best].algorithm ? 5 + distance(one, candidates_[best])
                                                              : 100;
        });
    EXPECT_THAT(tried, ::testing::Contains(best));
    EXPECT_LT(tried.size(), 200);
    EXPECT_GE(tried.size(), 12 * batches_);
  }
}

TEST_F(Searching, EndsAtALocalMinimumOfARuggedSpace) {
  add_cube(8);
  std::mt19937 random(1);
  for (int repeat = 0; repeat < 10; ++repeat) {
    std::vector<double> times(512);
    for (double& time : times)
      time = random() % 5 == 0 ? INFINITY : 1 + static_cast<double>(random());
    const auto time_of = [&](std::size_t i) { return times[i]; };
    const auto tried = run({random() % 512}, {},
                           [&](const Candidate& one) { return times[&one - candidates_.data()]; });
    const std::size_t best = std::ranges::min(tried, {}, time_of);
    for (std::size_t i = 0; i < 512; ++i)
      EXPECT_TRUE(distance(candidates_[i], candidates_[best]) != 1 || times[i] >= times[best]);
  }
}

TEST_F(Searching, EveryKindKeepsToALimitAndWidensUntilSomethingWorks) {
  add_cube(5);
  for (const Search kind : {Search::guided, Search::exhaustive, Search::random}) {
    EXPECT_EQ(run({7}, {}, [](auto&) { return INFINITY; }, kind).size(), 125);
    for (const std::size_t limit : {1, 17, 100, 999})
      EXPECT_EQ(
          run({7}, limit, [](auto&) { return 0; }, kind).size(), std::min<std::size_t>(limit, 125));
  }
}

using Strategies = Fresh;

TEST_F(Strategies, AUsersOwnChoosesWhatIsTried) {
  restart([](Settings& s) {
    s.strategy = [](const Trials& trials) {
      EXPECT_EQ(trials.candidates.at(trials.starts.at(0)).config["cost"], 16);
      const std::vector<double> times = trials.time({2, 0, 2});
      EXPECT_THAT(times, ElementsAre(::testing::Lt(times.at(1)), times.at(1), times.at(0)));
    };
  });
  EXPECT_EQ(Probe().run(10), 8);
  EXPECT_EQ(counted().timed, 2);

  restart([](Settings& s) { s.strategy = [](const Trials&) {}; });
  EXPECT_EQ(Probe().run(20), 16);
  restart([](Settings& s) { s.strategy = [](const Trials& trials) { trials.time({3}); }; });
  EXPECT_THAT(error_of([] { Probe().run(30); }),
              HasSubstr("asks for candidate 3, and there are 3"));
}

TEST_F(Strategies, ALargeSpaceStartsFromTheWinnerOfAnotherShape) {
  std::vector<std::int64_t> costs(70);
  std::iota(costs.begin(), costs.end(), 16);
  costs.back() = 1;
  const Probe probe(probe_spec(costs));
  restart([](Settings& s) { s.strategy = [](const Trials& trials) { trials.time({69}); }; });
  EXPECT_EQ(probe.run(10), 1);
  restart([](Settings& s) {
    s.strategy = {};
    s.max_candidates = 2;
  });
  EXPECT_EQ(probe.run(1000), 1);
}

TEST_F(Strategies, TheBenchmarkReplaysASpaceFromCsv) {
  std::string csv = "\xef\xbb\xbfx,y,z,\"kind\",time_ms,validity\r\n";
  for (int i = 0; i < 2000; ++i) {
    const int x = i % 10, y = i / 10 % 10, z = i / 100 % 10;
    const int time = 1 + std::abs(x - 3) + std::abs(y - 7) + std::abs(z - 5) + i / 1000;
    csv += fmt::format("{},{},{},{},{}\r\n", x, y, z, i < 1000 ? "a" : "b",
                       x == 9 ? ",compile_failed" : fmt::format("{},ok", time));
  }
  const auto replay = [&](const std::string& text) {
    return Program("search_benchmark", {write_file("space.csv", text), "--seeds", "5"}).wait();
  };
  EXPECT_THAT(replay(csv).output,
              AllOf(HasSubstr("2000 candidates"), HasSubstr("guided  mean 1.000"),
                    HasSubstr("random  mean 0.")));
  EXPECT_THAT(replay("x,time_ms,validity\n1,fast,ok").errors,
              HasSubstr("line 2 has the time \"fast\""));
  EXPECT_THAT(replay("x;time_ms;validity").errors, HasSubstr("with commas between"));
}

}  // namespace
}  // namespace tiletune::test

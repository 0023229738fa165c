#include "tuner/search.h"

#include <random>
#include <set>

#include "tests/support/fixture.h"

namespace tiletune::test {
namespace {

using detail::Candidate;

class Search : public ::testing::Test {
 protected:
  void add_cube(int algorithm, int side) {
    for (int i = 0; i < side * side * side; ++i)
      candidates_.push_back({algorithm, {i % side, i / side % side, i / side / side}});
  }

  /// Returns the positions tried, in order.
  std::vector<std::size_t> run(const std::vector<std::size_t>& starts, std::size_t limit,
                               const std::function<double(const Candidate&)>& time) {
    std::vector<std::size_t> tried;
    detail::search(candidates_, starts, limit, [&](std::span<const std::size_t> batch) {
      std::vector<double> times;
      for (const std::size_t index : batch)
        times.push_back(time(candidates_[tried.emplace_back(index)]));
      return times;
    });
    EXPECT_EQ(std::set(tried.begin(), tried.end()).size(), tried.size());
    return tried;
  }

  std::vector<Candidate> candidates_;
};

TEST_F(Search, TriesAllOfASmallSpaceWithTheDefaultFirst) {
  add_cube(0, 4);
  const auto tried = run({21}, 1000, [](auto&) { return 1; });
  EXPECT_EQ(tried.size(), 64);
  EXPECT_EQ(tried.front(), 21);
  EXPECT_THAT(run({21}, 3, [](auto&) { return 1; }), ElementsAre(21, 5, 17));
}

TEST_F(Search, DescendsToTheBottomOfABowlInEitherAlgorithm) {
  add_cube(0, 10);
  add_cube(1, 10);
  std::mt19937 random(1);
  for (int repeat = 0; repeat < 20; ++repeat) {
    const std::size_t best = random() % 2000;
    const auto tried =
        run({random() % 1000, 1000 + random() % 1000}, 2000, [&](const Candidate& one) {
          return one.algorithm == candidates_[best].algorithm ? distance(one, candidates_[best])
                                                              : 100;
        });
    EXPECT_THAT(tried, ::testing::Contains(best));
    EXPECT_LT(tried.size(), 400);
  }
}

TEST_F(Search, WidensUntilSomethingWorks) {
  add_cube(0, 5);
  EXPECT_EQ(run({0}, 1000, [](auto&) { return INFINITY; }).size(), 125);
}

}  // namespace
}  // namespace tiletune::test

#include "tests/support/fixture.h"
#include "tests/support/probe.h"
#include "tests/support/programs.h"

namespace tiletune::test {
namespace {

using ::testing::FieldsAre;

class Modes : public Fresh {
 protected:
  Probe probe_{[] {
    KernelSpec spec = probe_spec();
    spec.borrow = true;
    return spec;
  }()};
};

TEST_F(Modes, CachedNeverTimesAndNotesItsMisses) {
  probe_.run(1000);
  restart(Mode::cached);
  counted();
  EXPECT_EQ(probe_.run(1000), 1);
  EXPECT_EQ(probe_.run(999), 1);
  EXPECT_EQ(probe_.run(10), 16);
  EXPECT_THAT(counted(), FieldsAre(0, 0, 0, 2));
  const std::string missed =
      "SELECT substr(problem, 1, 14) FROM misses JOIN problems ON id = problem_id ORDER BY id";
  EXPECT_THAT(sql(cache_, missed), ElementsAre("in float32[999", "in float32[10]"));

  restart([&](Settings& s) { s.misses = directory_ / "misses.sqlite"; });
  probe_.run(20);
  EXPECT_THAT(sql(directory_ / "misses.sqlite", missed), ElementsAre("in float32[20]"));
}

TEST_F(Modes, OnlyCachedBorrowsFromAnotherModelOrCompiler) {
  probe_.run(1000);
  sql(cache_, "UPDATE problems SET gpu = 'Another', compiler = 'Older'");
  restart(Mode::strict);
  EXPECT_THAT(error_of([&] { probe_.run(1000); }), HasSubstr("strict"));
  restart(Mode::cached);
  EXPECT_EQ(probe_.run(1000), 1);
  sql(cache_, "UPDATE problems SET architecture = 'sm_1' WHERE gpu = 'Another'");
  restart();
  EXPECT_EQ(probe_.run(1000), 16);
}

TEST_F(Modes, StrictNeitherCompilesNorTimes) {
  probe_.run(1000);
  restart(Mode::strict);
  counted();
  EXPECT_EQ(probe_.run(1000), 1);
  EXPECT_EQ(probe_.run(999), 1);
  EXPECT_THAT(error_of([&] { probe_.run(10); }),
              AllOf(HasSubstr("probe: the mode is strict"), HasSubstr("float32[10]")));
  EXPECT_NO_THROW(probe_.kernel()({}, in(Tensor({0})), out(Tensor({0})),
                                  out(Tensor({0}, DType::float64)), 0, 1));
  sql(cache_, "DELETE FROM binaries");
  restart();
  EXPECT_THAT(error_of([&] { probe_.run(1000); }), HasSubstr("with its binary"));
  EXPECT_THAT(counted(), FieldsAre(0, 0, 0, 2));
}

TEST_F(Modes, DefaultIgnoresTheWinner) {
  EXPECT_EQ(probe_.run(1000), 1);
  Stream deterministic;
  deterministic.deterministic = true;
  EXPECT_EQ(probe_.run(1000, 1, 0, deterministic), 16);
  EXPECT_EQ(probe_.run(1000), 1);
  restart(Mode::default_plan);
  EXPECT_EQ(probe_.run(1000), 16);
}

TEST_F(Modes, AShippedCacheLiesBeneathTheUsersOwn) {
  probe_.run(1000);
  const std::string shipped = read_file(cache_);
  restart([&](Settings& s) {
    s.shipped_caches = {s.cache};
    s.cache = directory_ / "own.sqlite";
  });
  counted();
  EXPECT_EQ(probe_.run(1000), 1);
  EXPECT_EQ(probe_.run(10), 1);
  EXPECT_THAT(counted(), FieldsAre(0, 3, 1, 1));
  EXPECT_EQ(read_file(cache_), shipped);
}

TEST_F(Modes, PrepareTunesAndLoadsWithoutRunning) {
  const Tensor x = tensor_of({8}, DType::float32, std::vector(8, 1));
  const Tensor mark({1}, DType::float64);
  const auto call = [&] { probe_.kernel()({}, in(x), out(x), out(mark), 8, 1); };
  prepare(call);
  EXPECT_THAT(x.read<int>(), Each(1));
  EXPECT_EQ(counted().tuned, 1);
  call();
  EXPECT_THAT(x.read<int>(), Each(2));
  EXPECT_THAT(counted(), FieldsAre(0, 0, 0, 0));
}

TEST_F(Modes, AMistypedVariableIsNamed) {
  EXPECT_THAT(
      Program("test_client", {}, {"TILETUNE_MODE=Strict"}).wait().output,
      HasSubstr("TILETUNE_MODE is \"Strict\", and must be one of: tune, cached, strict, default"));
}

}  // namespace
}  // namespace tiletune::test

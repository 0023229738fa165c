// What earlier releases stored, and programs written against them, still work. The files beside
// this one are never edited: a new release or format adds its own.

#include "cache/database.h"
#include "tests/cli/tune_offline.h"
#include "tuner/codec/codec.h"
#include "tuner/recipe/recipe.h"
#include "tuner/trial/messages.h"

namespace tiletune::test {
namespace {

using ::testing::FieldsAre;

class FormatOne : public TuneOffline {
 protected:
  FormatOne() {
    cache::Connection(write_file("cache.sqlite", ""), true)
        .execute(read_file(TILETUNE_SOURCE_DIR "/tests/promises/format_1.sql"));
  }

  static cache::Key key_of(const std::string& problem) {
    return {"scale",
            "class",
            problem,
            2,
            "source",
            "-DN=1",
            "NVRTC 13.0",
            "sm_90a",
            "NVIDIA H100, 132 SMs"};
  }

  static void expect_call_and_plan(const detail::Recipe& recipe) {
    const std::vector<Argument>& given = recipe.arguments;
    ASSERT_EQ(given.size(), 4);
    EXPECT_EQ(given[0].role, Argument::Role::in);
    EXPECT_EQ(given[0].tensor.dtype(), DType::bfloat16);
    EXPECT_EQ(given[1].role, Argument::Role::out);
    EXPECT_EQ(given[1].tensor.dtype(), DType::int64);
    EXPECT_EQ(given[1].tensor.strides(), Dims{2});
    EXPECT_EQ(given[2].role, Argument::Role::keyed);
    EXPECT_EQ(given[3].value.as<double>(), 1.5);

    EXPECT_THAT(recipe.plans.at(0).scratch, ElementsAre(FieldsAre(DType::float32, Dims{8}, true)));
    const Launch& launch = recipe.plans[0].launches.at(0);
    EXPECT_EQ(launch.config["threads"], 64);
    EXPECT_THAT(launch.grid, FieldsAre(2, 3, 4));
    EXPECT_EQ(launch.cluster.x, 2);
    EXPECT_EQ(launch.shared_bytes, 1024);
    const std::vector<Operand>& operands = launch.operands.value();
    EXPECT_THAT(operands.at(0).tile.value(), FieldsAre(8, 64, 2));
    EXPECT_EQ(operands.at(1).source, Operand::Source::scratch);
    EXPECT_EQ(operands.at(2).value.as<double>(), 0.5);
  }

  static void expect_whole(const cache::Database& database) {
    const cache::ProblemRecord tuned = database.problem_record(key_of("problem"));
    EXPECT_EQ(tuned.name, "a case");
    ASSERT_EQ(tuned.trials.size(), 2);
    EXPECT_EQ(std::ranges::count(tuned.trials, detail::status::ok, &cache::Trial::status), 1);
    EXPECT_EQ(std::ranges::count(tuned.trials, detail::status::wrong, &cache::Trial::status), 1);
    const cache::Winner& winner = tuned.winner.value();
    EXPECT_EQ(winner.candidate, "threads=64");
    EXPECT_EQ(winner.microseconds, 2.5);
    expect_call_and_plan(detail::read_recipe(winner.recipe));
    EXPECT_EQ(detail::read_source(database, winner.recipe).headers.at("user/0/own.h"),
              "#pragma once");
    ASSERT_NE(database.function("f1").value().binary, nullptr);

    const cache::Miss miss = database.miss(key_of("missed")).value();
    EXPECT_EQ(miss.count, 5);
    const detail::Recipe recipe = detail::read_recipe(miss.recipe);
    expect_call_and_plan(recipe);
    EXPECT_THAT(recipe.spec.algorithms.at(0).space.at(0).values, ElementsAre(32, 64));
    EXPECT_EQ(recipe.spec.tolerance, 0.125);
    EXPECT_THAT(recipe.starts.at(0).choices, ElementsAre(1));
    EXPECT_THAT(recipe.sketches.at(1).pattern, ElementsAre(7));
    EXPECT_THAT(database.runs(), ElementsAre(FieldsAre("workload", 1, 2, 0, true)));
  }
};

TEST_F(FormatOne, OpensWholeAndTakesNewWinners) {
  expect_whole(cache::Database(cache_, false));
  EXPECT_EQ(log_of([] { Probe(probe_spec({1})).run(10); }), "");
  EXPECT_EQ(cache::Database(cache_, false).all_winners().size(), 2);
  expect_whole(cache::Database(cache_, false));
}

TEST_F(FormatOne, IsListedAndMerged) {
  EXPECT_THAT(run({"list"}).output, HasSubstr("threads=64"));
  const std::string merged = directory_ / "merged.sqlite";
  run({"merge", cache_, "--cache", merged});
  expect_whole(cache::Database(merged, false));
}

TEST_F(FormatOne, MayGainColumnsAndFieldsWithoutLosingThisRelease) {
  for (const std::string& table :
       sql(cache_, "SELECT name FROM sqlite_master WHERE type = 'table'"))
    sql(cache_, "ALTER TABLE " + table + " ADD COLUMN later INTEGER NOT NULL DEFAULT 0");
  EXPECT_EQ(log_of([] { Probe(probe_spec({1})).run(10); }), "");
  EXPECT_EQ(cache::Database(cache_, false).all_winners().size(), 2);

  // MessagePack for ["a"], which is a Source of its first field alone, and for [1].
  EXPECT_EQ(detail::decode<detail::Source>("\x91\xa1"
                                           "a")
                .text,
            "a");
  EXPECT_THAT(error_of([] { detail::decode<detail::Source>("\x91\x01"); }),
              HasSubstr("is damaged"));
}

class Releases : public Fresh {
 protected:
  static void expect_output(const std::string& program, const std::string& output) {
    const Outcome outcome = Program(program).wait();
    EXPECT_EQ(outcome.output, output) << outcome.errors;
  }
};

TEST_F(Releases, AProgramWrittenForTheFirstStillRuns) {
  expect_output("release_0_1", "1 tuned, 2 timed\n");
}

TEST_F(Releases, AProgramWrittenForTheSecondStillRuns) { expect_output("release_0_2", "kept\n"); }

}  // namespace
}  // namespace tiletune::test

#include "cli/run/shard.h"
#include "tests/cli/tune_offline.h"
#include "tuner/subprocess.h"
#include "tuner/worker/client.h"

namespace tiletune::test {
namespace {

using Shards = TuneOffline;

TEST_F(Shards, RanksOfOpenMpiEachTuneAShareThatMergeJoins) {
  if (!std::filesystem::exists("/usr/bin/mpirun")) GTEST_SKIP() << "it needs Open MPI";
  const std::string output = detail::run({"mpirun", "--allow-run-as-root", "--oversubscribe", "-n",
                                          "3", detail::worker_path().parent_path() / "tune-offline",
                                          "run", probes("[10, 20, 30, 40]"), "--shard", "auto",
                                          "--cache", cache_, "--device", "emulator"});
  EXPECT_THAT(output, AllOf(HasSubstr("shard 0/3 takes 2 of 4 cases"),
                            HasSubstr("shard 2/3 takes 1 of 4 cases")));
  const auto shard = [&](int i) {
    return directory_ / fmt::format("cache.shard-{}-of-3.sqlite", i);
  };

  const Outcome partial = run({"merge", shard(2), shard(0)});
  EXPECT_EQ(partial.exit_code, 1);
  EXPECT_THAT(partial.errors, HasSubstr("missing shards: 1/3"));
  EXPECT_EQ(run_for_json({"merge", shard(1), cache_})["winners"], 4);

  restart([](Settings& s) {
    s.mode = Mode::strict;
    s.device = Backend::emulator;
  });
  for (const int size : {10, 20, 30, 40}) EXPECT_EQ(Probe().run(size), 1);
}

TEST_F(Shards, AreNamedByHandOrBySlurm) {
  const std::string file = probes("[10, 20]");
  EXPECT_EQ(run_for_json({"run", file, "--shard", "1/2"})["cases"][0]["name"], "probe[n=20]");
  EXPECT_THAT(
      run({"run", file, "--shard", "auto"}, {"SLURM_PROCID=2", "SLURM_NTASKS=3"}).output,
      AllOf(HasSubstr("shard 2/3 takes 0 of 2 cases"), HasSubstr("cache.shard-2-of-3.sqlite")));
  for (const char* wrong : {"2/2", "-1/2", "1", "0/0", "auto"})
    EXPECT_EQ(run({"run", file, "--shard", wrong}, {"SLURM_PROCID="}).exit_code, 2) << wrong;

  run({"run", file, "--shard", "0/2", "--total-budget", "0"});
  EXPECT_THAT(run({"merge", cache_, "--cache", directory_ / "all.sqlite"}).errors,
              HasSubstr("unfinished shards: 0/2"));
}

TEST_F(Shards, OfOneMachineDivideItsGpus) {
  cli::Shard shard("0/1");
  EXPECT_THAT(shard.own_gpus(3), ElementsAre(0, 1, 2));
  shard.local_index = 1;
  shard.local_count = 2;
  EXPECT_THAT(shard.own_gpus(4), ElementsAre(1, 3));
  EXPECT_THAT(shard.own_gpus(1), ElementsAre(0));
}

TEST_F(Shards, MergeChangesNothingIfAFileIsBad) {
  Probe().run(10);
  const std::string all = directory_ / "all.sqlite";
  EXPECT_EQ(run({"merge", cache_, directory_ / "absent", "--cache", all}).exit_code, 2);
  EXPECT_THAT(run({"merge", cache_, write_file("notes", "not a cache"), "--cache", all}).errors,
              HasSubstr("notes"));
  sql(cache_, "UPDATE sources SET code = 'damaged'");
  EXPECT_THAT(run({"merge", cache_, "--cache", all}).errors, HasSubstr("nothing was merged"));
  EXPECT_THAT(sql(all, "SELECT count(*) FROM problems UNION SELECT count(*) FROM binaries"),
              ElementsAre("0"));
}

}  // namespace
}  // namespace tiletune::test

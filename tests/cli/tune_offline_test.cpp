#include "tests/cli/tune_offline.h"

#include <atomic>
#include <csignal>

#include "cli/run/scheduling.h"

namespace tiletune::test {
namespace {

TEST_F(TuneOffline, TunesExactShapesForTheLibraryToReuse) {
  const std::string file = write_file("workload.json",
                                      "\xef\xbb\xbf[ // Saved on Windows.\r\n"
                                      R"(
    {"name": "softmax/a", "op": "softmax", "inputs": [{"shape": [4, 64.0], "dtype": "torch.half"}], "args": {"dim": -1}},
    {"name": "softmax/b", "op": "softmax", "inputs": [{"shape": [3, 64], "dtype": "FP16"}], "args": {"dim": 1.0}},
    {"name": "left out", "op": "add", "inputs": []}])");
  const Json first = Json::parse(run({"run", file, "--only", "^soft", "--json"}).output);
  EXPECT_EQ(first["tuned"], 2);
  EXPECT_GT(first["timed"], 2);

  const Outcome again = run({"run", file, "--only", "^soft"});
  EXPECT_EQ(again.exit_code, 0);
  EXPECT_THAT(again.output,
              HasSubstr("problems: 0 tuned, 2 reused, 0 failed; candidates: 0 compiled, 0 timed"));

  const Json listed = Json::parse(run({"list", "--json", "--cache", cache_}).output);
  ASSERT_EQ(listed.size(), 2);
  EXPECT_EQ(listed[1]["problem"],
            "in float16[4, 64], out float16[4, 64], keyed 1, keyed 1, keyed 0");
  EXPECT_EQ(listed[1]["winner"], first["cases"][0]["winner"]);
  EXPECT_THAT(run({"list"}).output,
              HasSubstr("softmax(in float16[3, 64], out float16[3, 64], keyed 1, "));

  restart(Mode::strict);
  const Tensor y({4, 64}, DType::float16);
  softmax(tensor_of({4, 64}, DType::float16, std::vector(256, 0)), -1, y);
  EXPECT_THAT(y.read<double>(), Each(1.0 / 64));
}

TEST_F(TuneOffline, ReadsTheBenchmarkSuite) {
  const Outcome outcome =
      run({"run", TILETUNE_SOURCE_DIR "/bench/workloads.json", "--only", "add/1k"});
  EXPECT_EQ(outcome.exit_code, 0) << outcome.errors;
  EXPECT_THAT(outcome.output, HasSubstr("1 tuned"));
}

TEST_F(TuneOffline, TunesBackwardPassesOnRequest) {
  const Outcome outcome = run_workload(R"([
    {"name": "gather", "op": "gather", "args": {"dim": 0, "backward": true},
     "inputs": [{"shape": [4], "dtype": "int32"}, {"shape": [8], "dtype": "int64", "fill": "sorted", "high": 4}]},
    {"name": "loss", "op": "multilabel_margin_loss", "args": {"reduction": "none"},
     "inputs": [{"shape": [2, 4], "dtype": "float"}, {"shape": [2, 4], "dtype": "long", "fill": "labels", "count": 2}]},
    {"name": "pool", "op": "fractional_max_pool2d", "args": {"kernel_size": 2, "output_size": [2, 3]},
     "inputs": [{"shape": [1, 5, 5], "dtype": "float"}, {"shape": [1, 1, 2], "dtype": "float", "fill": "uniform"}]}])");
  EXPECT_THAT(outcome.output, HasSubstr("4 tuned, 0 reused, 0 failed")) << outcome.errors;
  EXPECT_THAT(run({"list"}).output, HasSubstr("gather_backward("));
}

TEST_F(TuneOffline, TunesTheOperatorsThatWorkAlongLines) {
  const Outcome outcome = run_workload(R"([
    {"name": "sum", "op": "sum", "args": {"dim": [0, -1], "keepdim": true, "dtype": "torch.double"},
     "inputs": [{"shape": [2, 3, 2], "dtype": "int32"}]},
    {"name": "argmin", "op": "argmin", "inputs": [{"shape": [2], "dtype": "float"}]},
    {"name": "cumsum", "op": "cumsum", "args": {"dim": 0}, "inputs": [{"shape": [2], "dtype": "bool"}]},
    {"name": "norm", "op": "rms_norm", "args": {"backward": true},
     "inputs": [{"shape": [2, 2], "dtype": "half"}, {"shape": [2], "dtype": "half"}]}])");
  EXPECT_THAT(outcome.output, HasSubstr("5 tuned, 0 reused, 0 failed")) << outcome.errors;
  EXPECT_THAT(run({"list"}).output,
              AllOf(HasSubstr("out float64[3]"), HasSubstr("in bool[2], out int64[2]")));
}

TEST_F(TuneOffline, TunesMatmulAloneAndWithAnEpilogue) {
  const Outcome outcome = run_workload(R"x([
    {"name": "plain", "op": "matmul", "args": {"precision": "tf32"},
     "inputs": [{"shape": [2, 4], "dtype": "float"}, {"shape": [4], "dtype": "float"}]},
    {"name": "dense", "op": "fuse", "args": {"name": "dense", "expression": "relu(x @ w)"},
     "inputs": [{"name": "x", "shape": [3, 2, 8], "dtype": "half"}, {"name": "w", "shape": [8, 8], "dtype": "half"}]}])x");
  EXPECT_THAT(outcome.output, HasSubstr("2 tuned, 0 reused, 0 failed")) << outcome.errors;
  EXPECT_THAT(run({"list"}).output,
              AllOf(HasSubstr("matmul_tf32"), HasSubstr("out float16[6, 8]")));
}

TEST_F(TuneOffline, GoesOnPastACaseThatFails) {
  const Outcome outcome = run_workload(R"([
    {"name": "huge", "op": "softmax", "inputs": [{"shape": [1e14, 8], "dtype": "float32"}], "args": {"dim": -1}},
    {"name": "fine", "op": "softmax", "inputs": [{"shape": [1], "dtype": "float32"}], "args": {"dim": 0}}])");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("out of memory"));
  EXPECT_THAT(outcome.output, HasSubstr("1 tuned, 0 reused, 1 failed"));
}

TEST_F(TuneOffline, TellsMisuseFromFailure) {
  const std::string suite = TILETUNE_SOURCE_DIR "/bench/workloads.json";
  EXPECT_EQ(run({}).exit_code, 2);
  EXPECT_EQ(run({"run", "missing.json"}).exit_code, 2);
  EXPECT_EQ(run({"run", suite, "--only", "("}).exit_code, 2);
  EXPECT_EQ(run({"run", suite, "--only", "no such case"}).exit_code, 2);
  EXPECT_EQ(
      run({"run", probes("[1]"), "--cache", write_file("notes.txt", "not a cache")}).exit_code, 1);
  EXPECT_THAT(run({"list"}).output, HasSubstr("0 winners"));
}

TEST_F(TuneOffline, ShowsProgressAndKeepsToATotalBudget) {
  const std::string file = probes("[10, 20]");
  const Outcome none = run({"run", file, "--total-budget", "0"});
  EXPECT_EQ(none.exit_code, 1);
  EXPECT_THAT(none.errors, HasSubstr("the total budget ran out with 2 cases left"));
  EXPECT_THAT(run({"run", file, "--budget", "0"}).output,
              AllOf(::testing::ContainsRegex(R"(\[1/2, 0:[0-9]+ left\] +probe\[n=10\])"),
                    HasSubstr("[2/2]"), HasSubstr("unfinished")));
  EXPECT_EQ(run_for_json({"run", file})["tuned"], 2);
  EXPECT_THAT(sql(cache_, "SELECT candidate || finished FROM winners"),
              ElementsAre("cost=11", "cost=11"));
}

TEST_F(TuneOffline, GoesFurtherThanAnEarlierSearchOnRequest) {
  const std::string file = probes("[10]", "[16, 8, 4, 1]");
  EXPECT_EQ(run_for_json({"run", file, "--max-candidates", "2"})["cases"][0]["winner"], "cost=8");
  EXPECT_EQ(run_for_json({"run", file, "--max-candidates", "2"})["reused"], 1);
  const Json all = run_for_json({"run", file, "--search", "exhaustive"});
  EXPECT_EQ(all["timed"], 2);
  EXPECT_EQ(all["cases"][0]["winner"], "cost=1");
  EXPECT_EQ(run_for_json({"run", file, "--search", "random"})["reused"], 1);
}

TEST_F(TuneOffline, ResumesWithoutRepeatingATrial) {
  const Words command{"run", probes("[10, 20]", "[61, 62, 63, 64, 1]"), "--max-candidates", "5",
                      "--retune"};
  const auto trials = [&] { return std::stoi(sql(cache_, "SELECT count(*) FROM trials")[0]); };
  for (const int signal : {SIGINT, SIGKILL}) {
    const Program program("tune-offline", command, {"TILETUNE_LOG=trials"});
    ASSERT_TRUE(eventually([&] { return occurrences(program.errors(), " us  cost=6") >= 6; }));
    kill(program.pid(), signal);
    const Outcome outcome = program.wait();
    if (outcome.exit_code == 0) continue;  // On a GPU, it may have finished first.
    EXPECT_EQ(outcome.exit_code, signal == SIGINT ? 130 : -1);

    const int done = trials();
    EXPECT_GE(done, 6);
    const Json rest = run_for_json(command);
    EXPECT_EQ(rest["timed"], 10 - done);
    EXPECT_EQ(rest["cases"][0]["status"], "reused");
    EXPECT_EQ(rest["cases"][1]["winner"], "cost=1");
  }
}

TEST_F(TuneOffline, RetuneReplacesAWinnerAndCompilesNothing) {
  const std::string file = probes("[10, 10]");
  run_for_json({"run", file});
  sql(cache_, "UPDATE winners SET candidate = 'cost=8'");
  sql(cache_, "UPDATE trials SET microseconds = 0.01 WHERE candidate = 'cost=8'");
  const Json again = run_for_json({"run", file, "--retune"});
  EXPECT_EQ(again["timed"], 3);
  EXPECT_EQ(again["compiled"], 0);
  EXPECT_THAT(sql(cache_, "SELECT candidate FROM winners"), ElementsAre("cost=1"));
}

TEST_F(TuneOffline, TimesAKernelAfreshWhenItsFormulasChange) {
  const std::string file = probes(R"([10], "x": [1, 2])");
  EXPECT_THAT(run({"run", file}).output, HasSubstr("(it has the key of probe[n=10,x=1])"));
  std::string text = read_file(file);
  write_file("probes.json", text.replace(text.find("32"), 2, "64"));
  EXPECT_EQ(run_for_json({"run", file, "--only", "probe[n=10,x=2]"})["timed"], 3);
  EXPECT_EQ(run_for_json({"run", file})["timed"], 0);
}

TEST_F(TuneOffline, KeepsAWinnerWhenAWorkloadsKeysAreSorted) {
  write_file("probe.cu", probe_spec().source);
  const std::string text = R"([{"name": "probe", "kernel": {"file": "probe.cu", "entry": "probe",
    "space": {"threads": [32, 64], "cost": [1]}, "constants": {"one": 1, "blocks": "one"},
    "grid": "blocks"},
    "inputs": [{"shape": [9], "dtype": "float"}, {"shape": [9], "dtype": "float", "role": "out"},
               {"shape": [1], "dtype": "double", "role": "out"}, {"value": 9}, {"value": 1.0}]}])";
  EXPECT_EQ(run_for_json({"run", write_file("a.json", text)})["timed"], 2);
  const Json again =
      run_for_json({"run", write_file("b.json", nlohmann::json::parse(text).dump())});
  EXPECT_EQ(again["timed"], 0);
  EXPECT_EQ(again["compiled"], 0);
}

TEST_F(TuneOffline, KeepsNothingThatWasTimedOnBadIndices) {
  const std::string file =
      write_file("bad.json", R"([{"name": "bad", "op": "gather", "args": {"dim": 0}, "inputs": [
      {"shape": [4], "dtype": "int"}, {"shape": [8], "dtype": "long", "fill": "randint", "high": 500}]}])");
  EXPECT_THAT(run({"run", file, "--shard", "0/2", "--max-candidates", "1"}).errors,
              HasSubstr("index holds"));
  EXPECT_THAT(sql(cache_, "SELECT count(*) FROM trials"), ElementsAre("0"));
  EXPECT_THAT(
      run({"merge", cache_, cache_.string() + ".lock", "--cache", directory_ / "all"}).errors,
      HasSubstr("unfinished shards: 0/2"));
}

TEST(Scheduling, GivesEachModelEveryCaseAndEachMissToItsOwn) {
  const std::vector<cli::AssignedGpu> gpus{{0, "A"}, {1, "B"}, {2, "A"}};
  const std::vector<cli::Job> jobs{
      {"case", "", {}, {}}, {"miss", "A", {}, {}}, {"stray", "C", {}, {}}};
  const std::vector<cli::Task> tasks = cli::tasks_for(jobs, gpus);
  Words done(tasks.size());
  std::atomic<int> busy = 0;
  cli::share_out(tasks, gpus, [&](std::size_t task, const cli::AssignedGpu& gpu) {
    ++busy;
    EXPECT_TRUE(eventually([&] { return busy >= 3; }));  // Every GPU works at once.
    done[task] += tasks[task].job->name + " on " + gpu.model;
  });
  EXPECT_THAT(done, ElementsAre("case on A", "case on B", "miss on A", "stray on A"));
  EXPECT_EQ(
      error_of([&] { cli::share_out(tasks, gpus, [](auto, auto&) { throw Error("stop"); }); }),
      "stop");
}

}  // namespace
}  // namespace tiletune::test

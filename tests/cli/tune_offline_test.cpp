#include <nlohmann/json.hpp>

#include "tests/support/fixture.h"
#include "tests/support/programs.h"

namespace tiletune::test {
namespace {

using Json = nlohmann::json;

class TuneOffline : public Fresh {
 protected:
  static Outcome run(const std::vector<std::string>& arguments) {
    return Program("tune-offline", arguments).wait();
  }

  Outcome run_workload(const std::string& text) const {
    return run({"run", write_file("workload.json", text)});
  }
};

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
  EXPECT_THAT(outcome.output, HasSubstr("6 tuned, 0 reused, 0 failed")) << outcome.errors;
  EXPECT_THAT(run({"list"}).output,
              AllOf(HasSubstr("out float64[3]"), HasSubstr("in bool[2], out int64[2]")));
}

TEST_F(TuneOffline, GoesOnPastACaseThatFails) {
  const Outcome outcome = run_workload(R"([
    {"name": "unknown", "op": "fft", "inputs": []},
    {"name": "huge", "op": "softmax", "inputs": [{"shape": [1e14, 8], "dtype": "float32"}], "args": {"dim": -1}},
    {"name": "fine", "op": "softmax", "inputs": [{"shape": [1], "dtype": "float32"}], "args": {"dim": 0}}])");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors,
              AllOf(HasSubstr("there is no operator \"fft\""), HasSubstr("out of memory")));
  EXPECT_THAT(outcome.output, HasSubstr("1 tuned, 0 reused, 2 failed"));
}

TEST_F(TuneOffline, NamesTheCaseAndFieldOfAMistake) {
  const auto complaint = [&](const std::string& input) {
    const Outcome outcome =
        run_workload(R"([{"name": "mine", "op": "add", "inputs": [)" + input + "]}]");
    EXPECT_EQ(outcome.exit_code, 2);
    return outcome.errors;
  };
  EXPECT_THAT(complaint(R"({"shape": [4, -1], "dtype": "float32"})"),
              HasSubstr("case \"mine\": inputs[0]: shape[1] is -1"));
  EXPECT_THAT(complaint(R"({"shape": [4], "dtype": "float8"})"), HasSubstr("dtype is \"float8\""));
  EXPECT_THAT(complaint(R"({"shape": [4]})"), HasSubstr("lacks the field \"dtype\""));
  EXPECT_THAT(complaint(R"({"shape": [4], "dtype": "int", "layuot": "offset"})"),
              HasSubstr("has the field \"layuot\""));
  EXPECT_THAT(complaint(R"({"shape": [4], "dtype": "int", "layout": "transposed"})"),
              HasSubstr("at least 2 sizes"));
  EXPECT_THAT(complaint("{,}"), HasSubstr("line 1"));
  EXPECT_FALSE(std::filesystem::exists(cache_));
}

TEST_F(TuneOffline, TellsMisuseFromFailure) {
  const std::string suite = TILETUNE_SOURCE_DIR "/bench/workloads.json";
  EXPECT_EQ(run({}).exit_code, 2);
  EXPECT_EQ(run({"run", "missing.json"}).exit_code, 2);
  EXPECT_EQ(run({"run", suite, "--only", "("}).exit_code, 2);
  EXPECT_EQ(run({"run", suite, "--only", "no such case"}).exit_code, 2);
  EXPECT_EQ(run({"run", suite, "--cache", write_file("notes.txt", "not a cache")}).exit_code, 1);
  EXPECT_THAT(run({"list"}).output, HasSubstr("0 winners"));
}

using Examples = Fresh;

TEST_F(Examples, TheDemoTunesAndThenReuses) {
  EXPECT_THAT(Program("softmax_demo").wait().output,
              AllOf(HasSubstr("1 tuned, 0 reused"), HasSubstr("correct")));
  EXPECT_THAT(Program("softmax_demo").wait().output,
              AllOf(HasSubstr("0 compiled, 0 timed, 0 tuned, 1 reused"), HasSubstr("correct")));
}

TEST_F(Examples, SumColumnsPrintsThem) {
  EXPECT_THAT(Program("sum_columns").wait().output,
              HasSubstr("sums: 45 49 48 61 45 42 48 46 49 47 46 51 45 40 46 41\n"));
}

TEST_F(Examples, WithNoGpuTheErrorSaysWhatToDo) {
  const Outcome outcome =
      Program("own_kernel", {}, {"TILETUNE_DEVICE=cuda", "CUDA_VISIBLE_DEVICES="}).wait();
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, AllOf(::testing::ContainsRegex("no NVIDIA driver|no usable GPU"),
                                    HasSubstr("TILETUNE_DEVICE=emulator")));
}

}  // namespace
}  // namespace tiletune::test

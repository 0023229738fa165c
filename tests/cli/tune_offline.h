#pragma once

#include <fmt/core.h>

#include "cli/json.h"
#include "tests/support/fixture.h"
#include "tests/support/probe.h"
#include "tests/support/programs.h"

namespace tiletune::test {

using cli::Json;
using Words = std::vector<std::string>;

class TuneOffline : public Fresh {
 protected:
  static Outcome run(const Words& arguments, const Words& variables = {}) {
    return Program("tune-offline", arguments, variables).wait();
  }

  static Json run_for_json(Words arguments) {
    arguments.emplace_back("--json");
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.exit_code, 0) << outcome.errors;
    return Json::parse(outcome.output);
  }

  Outcome run_workload(const std::string& text) const {
    return run({"run", write_file("workload.json", text)});
  }

  /// A workload of the probe kernel, at each of these sizes.
  std::string probes(const std::string& sizes, const std::string& costs = "[16, 1, 8]") const {
    write_file("probe.cu", probe_spec().source);
    return write_file("probes.json", fmt::format(R"([{{"name": "probe", "sweep": {{"n": {}}},
      "kernel": {{"file": "probe.cu", "entry": "probe", "space": {{"cost": {}}}, "grid": 1, "block": 32}},
      "inputs": [{{"shape": ["n"], "dtype": "float"}}, {{"shape": ["n"], "dtype": "float", "role": "out"}},
                 {{"shape": [1], "dtype": "double", "role": "out"}}, {{"value": "n"}}, {{"value": 1.0}}]}}])",
                                                 sizes, costs));
  }
};

}  // namespace tiletune::test

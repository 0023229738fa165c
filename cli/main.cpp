#include <CLI/CLI.hpp>

#include "cli/commands.h"
#include "cli/workload.h"
#include "tuner/environment.h"

namespace tiletune::cli {
namespace {

int parse_and_run(int argc, char** argv) {
  CLI::App app("Tunes tiletune's kernels ahead of time, and shows what a cache holds.",
               "tune-offline");
  app.set_version_flag("--version", TILETUNE_VERSION);
  app.require_subcommand(1);

  Settings chosen = settings();
  std::string device(detail::name_of(chosen.device));
  bool json = false;
  const auto add_command = [&](const std::string& name, const std::string& description) {
    CLI::App* const command = app.add_subcommand(name, description);
    command->fallthrough();
    return command;
  };
  app.add_option("--cache", chosen.cache, "The cache file, instead of TILETUNE_CACHE")
      ->type_name("PATH");
  app.add_option("--device", device, "Instead of TILETUNE_DEVICE")
      ->check(CLI::IsMember({"cuda", "emulator"}));
  app.add_flag("--json", json, "Print the result as JSON");

  RunOptions run_options;
  CLI::App* const run_command = add_command("run", "Tune every case in a workload file");
  run_command->add_option("file", run_options.file, "The workload, in JSON")
      ->required()
      ->type_name("FILE");
  run_command
      ->add_option("--only", run_options.only, "Only the cases with a name that contains a match")
      ->type_name("REGEX");
  run_command->add_option("--budget", chosen.budget_seconds, "The longest to spend on one problem")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.0, 1e6))
      ->default_val(60);
  add_command("list", "Show the winners in the cache");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? success : misuse;
  }
  chosen.device = detail::parse_backend(device);
  configure(chosen);
  return run_command->parsed() ? run(run_options, json) : list(json);
}

}  // namespace
}  // namespace tiletune::cli

int main(int argc, char** argv) {
  using namespace tiletune::cli;
  try {
    return parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tune-offline: %s\n", error.what());
    return dynamic_cast<const Misuse*>(&error) != nullptr ? misuse : partial_failure;
  }
}

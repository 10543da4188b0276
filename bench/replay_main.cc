// ug-replay: runs the product's strategy on a recorded space.
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "base/files.h"
#include "bench/recorded_space.h"

int main(int argc, char** argv) try {
  CLI::App app("Prints the data rows that the search tries on a recorded space, counted from 0.",
               "ug-replay");
  std::string path;
  int evaluations = 100;
  uint64_t seed = 0;
  app.add_option("space", path, "A CSV with a column for each knob, and then time_ms")->required();
  app.add_option("--evaluations", evaluations, "How many rows to try")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  app.add_option("--seed", seed, "For the strategy's random choices");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  for (const int row :
       ugtune::RecordedSpace(ugtune::ReadFile(path), path).Replay(evaluations, seed))
    fmt::print("{}\n", row);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "ug-replay: %s\n", error.what());
  return 2;
}

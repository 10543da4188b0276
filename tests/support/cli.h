#pragma once

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/files.h"
#include "base/launchable_targets.h"
#include "base/process.h"
#include "client/cli/npy.h"
#include "db/cache.h"
#include "server/machine.h"
#include "tests/support/support.h"

namespace ugtune::test {

// Runs the real ug-tune against a daemon and a cache of the test's own.
class CliFixture : public ::testing::Test {
 protected:
  using Words = std::vector<std::string>;

  void TearDown() override { Cli({"stop"}); }

  static CommandResult Run(const Words& words) {
    return RunCommand(words).value_or(CommandResult{"not found"});
  }

  static CommandResult Cli(Words words) {
    words.insert(words.begin(), ProgramFolder() / "ug-tune");
    return Run(words);
  }

  static std::string Succeeds(const Words& words) {
    const CommandResult result = Cli(words);
    EXPECT_EQ(result.failure, "") << result.output;
    return result.output;
  }

  static std::string Fails(int status, const Words& words) {
    const CommandResult result = Cli(words);
    EXPECT_EQ(result.failure, fmt::format("exit status {}", status)) << result.output;
    return result.output;
  }

  static std::vector<nlohmann::json> Json(Words words) {
    words.emplace_back("--json");
    std::istringstream lines(Succeeds(words));
    std::vector<nlohmann::json> objects;
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with('{')) objects.push_back(nlohmann::json::parse(line));
    }
    return objects;
  }

  std::string Path(const std::string& name) const { return folder_.path() / name; }

  std::string Write(const std::string& name, const std::string& bytes) const {
    std::filesystem::create_directories(std::filesystem::path(Path(name)).parent_path());
    WriteFile(Path(name), bytes);
    return Path(name);
  }

  void WriteFloats(const std::string& name, const std::vector<int64_t>& shape,
                   const std::vector<float>& values) const {
    Write(name, PrintNpy({"f4", shape, Bytes(values)}));
  }
  std::vector<float> ReadFloats(const std::string& name) const {
    return Values<float>(ParseNpy(ReadFile(Path(name)), name).data);
  }

  // The first column of the first row.
  std::string Sql(const std::string& query) const {
    Rows rows = Database(Path("home/cache.db")).Query(query);
    return rows.Next() ? rows.Text(0) : "";
  }

  // Spares a test the seconds of calibration, with ceilings so high that they prune nothing.
  void AssumeCeilings(const std::string& device = "cpu") const {
    Home::FromEnvironment().Create();
    v1::Ceilings ceilings;
    ceilings.set_gflops(1e5);
    ceilings.add_bandwidths()->set_gigabytes_per_second(1e5);
    Cache cache(Path("home/cache.db"));
    Machine machine;
    for (const uint32_t threads : {0, 1}) {
      for (v1::Options options : {v1::Options(), ListingNewerTargets<v1::Options>()}) {
        options.set_threads(threads);
        cache.PutCeilings(machine.Place(device, options).identity, ceilings);
      }
    }
  }

  TempFolder folder_;
  ScopedVariable home_{"UG_TUNE_HOME", Path("home")};
  ScopedVariable server_{"UG_TUNE_SERVER", ""};
  ScopedVariable noise_{"UG_TUNE_NOISE_LIMIT", "1"};  // Tests run side by side.
};

}  // namespace ugtune::test

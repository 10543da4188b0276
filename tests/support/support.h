#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "codegen/lower.h"
#include "device/devices.h"
#include "ir/notation/notation.h"
#include "search/space/shape/knobs.h"

namespace ugtune::test {

std::filesystem::path SourcePath(const std::string& relative);

Kernel Parse(const std::string& text, const std::map<std::string, int64_t>& sizes = {});
std::vector<std::string> WorkloadNames();
Kernel Workload(const std::string& name, const std::map<std::string, int64_t>& sizes);
// At its sizes in bench/small-sizes.txt.
Kernel SmallWorkload(const std::string& name);

// The CPU targets that this host can run, widest first, with two threads.
std::vector<Target> RunnableCpuTargets();
// For a GPU target, the emulator's build. Arguments are in the kernel's own order.
v1::Artifact Build(const Program& program, const Schedule& schedule, const Target& target);

// Checks the default and some random schedules, which keep to the `given` knobs, against the
// reference, in this process. Here and below, an ARM target that the host lacks is exported,
// cross-compiled and emulated.
void ExpectSchedulesRight(const Kernel& kernel, const Target& target, int random_schedules,
                          const KnobValues& given = {});
// The default, if `schedule` is empty. Gives what the emulator counted, at the typical sizes.
v1::EmulatorCounts ExpectScheduleRight(const Kernel& kernel, const Target& target,
                                       const std::string& schedule = "");

// Runs the default schedule, with these knobs changed, on one string of bytes for each parameter.
// Gives the strings back. `sizes` are the run-time ones.
std::vector<std::string> Execute(const Kernel& kernel, const Target& target,
                                 std::vector<std::string> arguments, const KnobValues& knobs = {},
                                 const std::vector<int64_t>& sizes = {});
v1::Artifact CodeOf(const Kernel& kernel, const Target& target, const KnobValues& knobs = {});
std::string ScheduleText(const Kernel& kernel, const Target& target, const KnobValues& knobs = {});

// Runs it on the CPU and in the emulator, on a case file of ../shared/ug-samples.
void ExpectRecordedResults(const Kernel& kernel, const std::string& case_json);

// How many seeds a property test tries: `usual`, times $UG_TUNE_TEST_SCALE if that is set.
int PropertyRuns(int usual);

template <typename T>
std::string Bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <typename T>
std::vector<T> Values(const std::string& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// The message of the Error with this code that `action` throws.
template <typename Action>
std::string ErrorOf(const Action& action, ErrorCode code = ErrorCode::kInvalidInput) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    return error.what();
  }
  return "(nothing was thrown)";
}

// Sets an environment variable until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::string& value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  std::string name_;
  std::optional<std::string> before_;
};

}  // namespace ugtune::test

#include "tests/support/support.h"

#include <sstream>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/host_cpu.h"
#include "base/util.h"
#include "device/check/harness.h"
#include "device/compile/compiler.h"
#include "ir/kernel/sizes.h"
#include "search/space/space.h"
#include "tests/support/arm.h"
#include "tests/support/verify.h"

namespace ugtune::test {
namespace {

std::map<std::string, std::map<std::string, int64_t>> SmallSizes() {
  std::map<std::string, std::map<std::string, int64_t>> table;
  std::istringstream lines(ReadFile(SourcePath("bench/small-sizes.txt")));
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string name;
    words >> name;
    for (std::string size; name != "#" && words >> size;) {
      table[name][size.substr(0, size.find('='))] = std::stoll(size.substr(size.find('=') + 1));
    }
  }
  return table;
}

bool IsEmulatedArm(const Target& target) { return target.Has(kNeon) && !HostHas(target.features); }

std::unique_ptr<Device> DeviceFor(const Target& target) {
  return IsEmulatedArm(target) ? OpenEmulatedArm() : OpenDevice(target.gpu ? "emu" : "cpu");
}

v1::Artifact BuildForDevice(const Kernel& kernel, const Program& program, const Schedule& schedule,
                            const Target& target) {
  return IsEmulatedArm(target) ? CrossCompileExport(kernel, MakePlan(program, schedule, target))
                               : Build(program, schedule, target);
}

v1::EmulatorCounts ExpectRight(const Kernel& kernel, const Program& program, const Target& target,
                               const std::vector<Schedule>& schedules) {
  const std::unique_ptr<Device> device = DeviceFor(target);
  Harness harness(*device, kernel, {.alignment = target.alignment, .tf32 = target.tf32});
  v1::EmulatorCounts counts;
  for (const Schedule& schedule : schedules) {
    SCOPED_TRACE(kernel.name + " on " + target.name + " with\n" + PrintSchedule(program, schedule));
    const v1::Artifact artifact = BuildForDevice(kernel, program, schedule, target);
    const std::unique_ptr<Module> module = device->Load(artifact);
    EXPECT_EQ(harness.Check(*module, artifact), std::nullopt);
    counts = module->counts();
  }
  return counts;
}

}  // namespace

std::filesystem::path SourcePath(const std::string& relative) {
  return std::filesystem::path(UG_TUNE_SOURCE_DIR) / relative;
}

Kernel Parse(const std::string& text, const std::map<std::string, int64_t>& sizes) {
  return ParseNotation(text, {.file_name = "k.ug", .sizes = sizes})[0];
}

std::vector<std::string> WorkloadNames() {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(SourcePath("bench/workloads")))
    names.push_back(file.path().stem());
  std::ranges::sort(names);
  return names;
}

Kernel Workload(const std::string& name, const std::map<std::string, int64_t>& sizes) {
  return Parse(ReadFile(SourcePath("bench/workloads/" + name + ".ug")), sizes);
}

Kernel SmallWorkload(const std::string& name) { return Workload(name, SmallSizes().at(name)); }

std::vector<Target> RunnableCpuTargets() {
  std::vector<Target> targets = Map(HostTargets(), Target::Named);
  for (Target& target : targets) target.cores = 2;
  return targets;
}

v1::Artifact Build(const Program& program, const Schedule& schedule, const Target& target) {
  v1::Artifact artifact = GenerateVerified(MakePlan(program, schedule, target));
  if (target.gpu) artifact.set_backend(v1::BACKEND_EMULATOR);
  Compile(artifact);
  ToCallerOrder(program.positions, artifact);
  return artifact;
}

void ExpectSchedulesRight(const Kernel& kernel, const Target& target, int random_schedules,
                          const KnobValues& given) {
  const Program program = Canonicalize(kernel);
  std::vector<Schedule> schedules = {DefaultCandidate(program, target).schedule};
  for (int seed = 0; seed < random_schedules; ++seed) {
    const Schedule schedule = RandomCandidate(program, target, seed, given).schedule;
    if (std::ranges::count(schedules, schedule) == 0) schedules.push_back(schedule);
  }
  ExpectRight(kernel, program, target, schedules);
}

v1::EmulatorCounts ExpectScheduleRight(const Kernel& kernel, const Target& target,
                                       const std::string& schedule) {
  const Program program = Canonicalize(kernel);
  return ExpectRight(kernel, program, target,
                     {schedule.empty() ? DefaultCandidate(program, target).schedule
                                       : ParseSchedule(program, schedule)});
}

v1::Artifact CodeOf(const Kernel& kernel, const Target& target, const KnobValues& knobs) {
  const Program program = Canonicalize(kernel);
  return GenerateCode(MakePlan(program, Generate(program, target, Knobs(knobs)).schedule, target));
}

std::string ScheduleText(const Kernel& kernel, const Target& target, const KnobValues& knobs) {
  const Program program = Canonicalize(kernel);
  return PrintSchedule(program, Generate(program, target, Knobs(knobs)).schedule);
}

std::vector<std::string> Execute(const Kernel& kernel, const Target& target,
                                 std::vector<std::string> arguments, const KnobValues& knobs,
                                 const std::vector<int64_t>& sizes) {
  const Program program = Canonicalize(kernel);
  const v1::Artifact artifact =
      BuildForDevice(kernel, program, Generate(program, target, Knobs(knobs)).schedule, target);
  arguments.resize(kernel.params.size());
  const Kernel fixed = sizes.empty() ? kernel : AtSizes(kernel, sizes);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].empty()) arguments[i].resize(BufferLayout(fixed.params[i]).bytes());
  }
  RunOnce(*DeviceFor(target), artifact, arguments, std::vector<bool>(arguments.size()), sizes);
  return arguments;
}

void ExpectRecordedResults(const Kernel& kernel, const std::string& case_json) {
  const auto bytes_of = [](const nlohmann::json& arg, const char* field) {
    return arg["dtype"] == "f32" ? Bytes(arg[field].get<std::vector<float>>())
                                 : Bytes(arg[field].get<std::vector<int>>());
  };
  const nlohmann::json args = nlohmann::json::parse(case_json)["args"];
  std::vector<std::string> before;
  for (const nlohmann::json& arg : args) before.push_back(bytes_of(arg, "before"));
  for (const Target& target : {RunnableCpuTargets()[0], Target::Named("sm_90")}) {
    const std::vector<std::string> after = Execute(kernel, target, before);
    for (size_t i = 0; i < args.size(); ++i) {
      SCOPED_TRACE(fmt::format("arg {}, on {}", i, target.name));
      if (args[i]["dtype"] == "i32") {
        EXPECT_EQ(after[i], bytes_of(args[i], "after"));
      }
      for (size_t n = 0; args[i]["dtype"] == "f32" && n < args[i]["after"].size(); ++n) {
        const double expected = args[i]["after"][n];
        EXPECT_NEAR(Values<float>(after[i])[n], expected, 2e-6 * std::fabs(expected));
      }
    }
  }
}

int PropertyRuns(int usual) {
  const char* scale = std::getenv("UG_TUNE_TEST_SCALE");
  return usual * (scale == nullptr ? 1 : std::stoi(scale));
}

ScopedVariable::ScopedVariable(std::string name, const std::string& value)
    : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str())) before_ = before;
  setenv(name_.c_str(), value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  before_ ? setenv(name_.c_str(), before_->c_str(), 1) : unsetenv(name_.c_str());
}

}  // namespace ugtune::test

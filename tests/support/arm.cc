#include "tests/support/arm.h"

#include <fmt/format.h>

#include <cstring>

#include "base/error.h"
#include "base/files.h"
#include "base/util.h"
#include "codegen/export.h"
#include "codegen/print/dialect.h"
#include "device/runtime/host_device.h"
#include "tests/support/assembly.h"

namespace ugtune::test {
namespace {

// The arguments lie end to end in one file. In memory, each ends at a page that faults. The command
// line has that file, their lengths, and the run-time sizes.
constexpr std::string_view kArmDriver = R"(#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include "exported.h"
int main(int count, char** words) {{
  const long page = 65536;
  long sizes[count];
  for (int i = 2; i < count; ++i) sizes[i - 2] = atol(words[i]);
  char* at[{0}];
  FILE* file = fopen(words[1], "r+");
  for (int i = 0; i < {0}; ++i) {{
    const long room = (sizes[i] / page + 1) * page;
    char* start = mmap(0, room + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(start, room, PROT_READ | PROT_WRITE);
    at[i] = start + room - sizes[i];
    if (fread(at[i], 1, sizes[i], file) != sizes[i]) return 1;
  }}
  exported({1});
  rewind(file);
  for (int i = 0; i < {0}; ++i) fwrite(at[i], 1, sizes[i], file);
  return fclose(file);
}}
)";

class ArmProgram : public Module {
 public:
  explicit ArmProgram(const v1::Artifact& artifact)
      : cpu_(artifact.target() == "neon" ? "cortex-a53" : "neoverse-n1") {
    WriteFile(program_, artifact.binary());
    std::filesystem::permissions(program_, std::filesystem::perms::owner_all);
  }

  void Run(const Bindings& bindings) override {
    const std::string file = (folder_.path() / "arguments").string();
    std::string bytes;
    for (const Span param : bindings.params) bytes.append(param.data, param.bytes);
    WriteFile(file, bytes);
    std::vector<std::string> command = {
        "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu_, program_, file};
    for (const Span param : bindings.params) command.push_back(std::to_string(param.bytes));
    for (const int64_t size : bindings.sizes) command.push_back(std::to_string(size));
    RunTool(command);
    bytes = ReadFile(file);
    const char* next = bytes.data();
    for (const Span param : bindings.params) {
      std::memcpy(param.data, next, param.bytes);
      next += param.bytes;
    }
  }

  double Time(const Bindings& /*bindings*/) override { Broken("an emulated CPU takes no times"); }

 private:
  TempFolder folder_;
  std::string program_ = (folder_.path() / "program").string();
  std::string cpu_;
};

class EmulatedArm : public HostDevice {
 public:
  v1::Backend backend() const override { return v1::BACKEND_CPU; }
  std::string timer() const override { return ""; }
  std::unique_ptr<Module> LoadCode(const v1::Artifact& artifact) override {
    return std::make_unique<ArmProgram>(artifact);
  }
};

}  // namespace

v1::Artifact CrossCompileExport(Kernel kernel, const Plan& plan) {
  kernel.name = "exported";
  const ExportedCode code = ExportCode(kernel, plan, "");
  std::vector<std::string> arguments;
  for (const Param& param : kernel.params) {
    arguments.push_back(fmt::format("{}({}*)at[{}]", param.scalar ? "*" : "",
                                    ScalarTypeName(StorageType(param.type)), arguments.size()));
  }
  for (size_t i = 0; i < kernel.sizes.size(); ++i)
    arguments.push_back(fmt::format("sizes[{}]", arguments.size()));
  const TempFolder folder;
  const auto file = [&](const char* name) { return (folder.path() / name).string(); };
  WriteFile(file("exported.h"), code.header);
  WriteFile(file("exported.c"), code.source);
  WriteFile(file("main.c"),
            fmt::format(kArmDriver, kernel.params.size(), fmt::join(arguments, ", ")));
  std::vector<std::string> command = CompilersFor(plan.target.features)[0];
  Append(command, {"-fopenmp", file("main.c"), file("exported.c"), "-lm", "-o", file("program")});
  RunTool(command);
  v1::Artifact artifact;
  artifact.set_target(plan.target.name);
  artifact.set_binary(ReadFile(file("program")));
  return artifact;
}

std::unique_ptr<Device> OpenEmulatedArm() { return std::make_unique<EmulatedArm>(); }

}  // namespace ugtune::test

#include "client/library/emulator_launcher.h"

#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/util.h"
#include "device/runtime/library.h"
#include "device/worker/worker.h"
#include "ir/message/shapes.h"

namespace ugtune {
namespace {

class EmulatorLauncher : public Launcher {
 public:
  explicit EmulatorLauncher(worker::Request::Run run)
      : run_(std::move(run)), shapes_(run_.signature()) {}

  void Launch(Bindings& bindings, void* /*stream*/, int /*gpu*/) override {
    const TempFolder folder;
    worker::Request task;
    worker::Request::Run& run = *task.mutable_run() = run_;
    run.mutable_sizes()->Add(bindings.sizes.begin(), bindings.sizes.end());
    std::vector<std::string> before;
    for (const Param& param : shapes_.params()) {
      for (const Formula& stride : param.strides) {
        if (stride.At(bindings.sizes) < 0)
          Refuse("`{}` has a negative stride, which the emulator takes only in `check`",
                 param.name);
      }
      const Span span = bindings.params[before.size()];
      run.add_files(folder.path() / std::to_string(before.size()));
      WriteFile(*run.files().rbegin(), before.emplace_back(span.data, span.data + span.bytes));
    }
    const worker::Reply reply = Worker(ProgramsOfThisLibrary()).Call(task, INFINITY);
    if (!reply.wrong().empty()) Broken("{}", reply.wrong());
    for (int i = 0; i < Count(before); ++i) {
      if (!shapes_.params()[i].output) continue;
      const std::string after = ReadFile(run.files(i));
      // Another output's elements may lie between this one's.
      for (size_t at = 0; at < before[i].size(); ++at) {
        if (after.at(at) != before[i][at]) bindings.params[i].data[at] = after[at];
      }
    }
  }

  // Running the setup each time is always right.
  std::unique_ptr<Launcher> Keeping() const override {
    return std::make_unique<EmulatorLauncher>(run_);
  }

 private:
  const worker::Request::Run run_;
  const Shapes shapes_;
};

}  // namespace

std::filesystem::path ProgramsOfThisLibrary() {
  static constexpr char kInThisLibrary = 0;
  const std::filesystem::path library = FileOf(&kInThisLibrary);
  return weakly_canonical(library).parent_path().parent_path() / "bin";
}

std::unique_ptr<Launcher> LoadForEmulator(const v1::Result& result) {
  worker::Request::Run run;
  run.set_device("emu:" + result.artifact().target());
  *run.mutable_artifact() = result.artifact();
  *run.mutable_signature() = result.signature();
  return std::make_unique<EmulatorLauncher>(std::move(run));
}

}  // namespace ugtune

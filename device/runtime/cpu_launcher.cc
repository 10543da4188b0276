// Launches on the caller's own threads and memory.
#include <sys/mman.h>

#include <bit>
#include <mutex>

#include "base/fork.h"
#include "base/util.h"
#include "device/runtime/cpu_code.h"
#include "device/runtime/host_device.h"
#include "device/runtime/launcher.h"
#include "device/runtime/steps.h"
#include "device/runtime/team.h"

namespace ugtune {
namespace {

// As numpy does. Below two huge pages, the rounding wastes too much.
constexpr int64_t kWorthHugePages = 4 << 20;

std::shared_ptr<char> LastingMemory(int64_t bytes) {
  std::shared_ptr<char> memory = OpenCpu()->Allocate(bytes);
  if (bytes >= kWorthHugePages) madvise(memory.get(), bytes, MADV_HUGEPAGE);
  return memory;
}

struct CpuCodes {
  struct Code {
    explicit Code(const v1::Artifact& artifact)
        : loaded(artifact),
          launches(artifact.launches()),
          setup(static_cast<int>(artifact.setup())) {}

    CpuCode loaded;
    google::protobuf::RepeatedPtrField<v1::Launch> launches;
    int setup;
  };

  explicit CpuCodes(const v1::Artifact& artifact)
      : outline(WithoutCode(artifact)), codes(Map(CodesOf(artifact), [](const v1::Artifact* one) {
          return std::make_unique<Code>(*one);
        })) {}

  const v1::Artifact outline;
  const std::vector<std::unique_ptr<Code>> codes;
};

// A call's launches with their arguments, in flat lists: the weights of a model push all else out
// of the caches between calls. The next call at the same sizes changes just its parameters'
// addresses.
class Tape {
 public:
  // `kept` is null unless setups run just once.
  Tape(const CpuCodes& codes, Kept* kept)
      : codes_(codes), kept_(kept), plan_(codes.outline, kept != nullptr) {}

  // Adds each step's time to `step_us`, if that is given.
  void Play(Bindings& bindings, std::vector<double>* step_us) {
    const bool resized = plan_.Resize(bindings.sizes);
    if (bindings.workspace.bytes < plan_.workspace_bytes()) bindings.workspace = OwnWorkspace();
    Team team;
    if (resized && kept_ != nullptr) {
      const auto run = [&](const StepPlan::Step& step) {
        for (const CpuCall& call : codes_.codes[step.code]->loaded.Bind(step.bindings))
          team.Run(call.entry, call.arguments.data());
      };
      kept_->Complete(plan_, bindings, {LastingMemory, run, [] {}});
    }
    if (resized || bindings.workspace.data != workspace_) Record(bindings);
    for (const auto& [argument, parameter] : patches_)
      arguments_[argument] = bindings.params[parameter].data;
    for (const Call& call : calls_) {
      if (step_us == nullptr) {
        team.Run(call.entry, arguments_.data() + call.first_argument);
        continue;
      }
      const Stopwatch clock;
      team.Run(call.entry, arguments_.data() + call.first_argument);
      (*step_us)[call.step] += clock.Seconds() * 1e6;
    }
  }

 private:
  struct Call {
    CpuEntry entry;
    int first_argument = 0;
    int step = 0;
  };

  // It is kept, since fresh pages can cost more than the kernel.
  Span OwnWorkspace() {
    if (const int64_t needed = plan_.workspace_bytes(); own_bytes_ < needed) {
      own_.reset();
      // A size that grows by one in each call should not need a new one each time.
      own_bytes_ = static_cast<int64_t>(
          std::min(std::bit_ceil<uint64_t>(needed), codes_.outline.workspace_bytes()));
      own_bytes_ = std::max(own_bytes_, needed);
      own_ = LastingMemory(own_bytes_);
    }
    return {own_.get(), own_bytes_};
  }

  void Record(const Bindings& bindings) {
    plan_.Bind(bindings);
    workspace_ = bindings.workspace.data;
    calls_.clear();
    arguments_.clear();
    patches_.clear();
    int number = plan_.first_step();
    for (const StepPlan::Step& step : plan_.steps()) {
      const CpuCodes::Code& code = *codes_.codes[step.code];
      for (int i = 0; i < code.launches.size(); ++i) {
        if (!step.bindings.Runs(i, code.setup)) continue;
        calls_.push_back({code.loaded.entries()[i], Count(arguments_), number});
        for (const v1::Argument& argument : code.launches[i].arguments()) {
          if (const std::optional<int> parameter = plan_.ParameterOf(step, argument))
            patches_.emplace_back(Count(arguments_), *parameter);
          arguments_.push_back(step.bindings.Resolve(argument).data);
        }
      }
      ++number;
    }
  }

  const CpuCodes& codes_;
  Kept* const kept_;
  StepPlan plan_;
  std::shared_ptr<char> own_;
  int64_t own_bytes_ = 0;
  char* workspace_ = nullptr;  // The one that `arguments_` point into.
  std::vector<Call> calls_;
  std::vector<void*> arguments_;
  std::vector<std::pair<int, int>> patches_;  // An argument, and the parameter that it is.
};

class CpuLauncher : public Launcher {
 public:
  CpuLauncher(std::shared_ptr<const CpuCodes> codes, bool keeps)
      : codes_(std::move(codes)), keeps_(keeps) {}

  void Launch(Bindings& bindings, void* /*stream*/, int /*gpu*/) override {
    Play(bindings, nullptr);
  }

  std::vector<double> TimeSteps(Bindings& bindings) override {
    std::vector<double> step_us(std::max(codes_->outline.steps_size(), 1));
    Play(bindings, &step_us);
    return step_us;
  }

  std::unique_ptr<Launcher> Keeping() const override {
    return std::make_unique<CpuLauncher>(codes_, true);
  }

 private:
  // A tape that fails is dropped.
  void Play(Bindings& bindings, std::vector<double>* step_us) {
    std::unique_ptr<Tape> tape = TakeTape();
    tape->Play(bindings, step_us);
    const std::lock_guard lock(shared_->mutex);
    shared_->spare.push_back(std::move(tape));
  }

  std::unique_ptr<Tape> TakeTape() {
    const std::lock_guard lock(shared_->mutex);
    std::vector<std::unique_ptr<Tape>>& spare = shared_->spare;
    if (spare.empty()) return std::make_unique<Tape>(*codes_, keeps_ ? &shared_->kept : nullptr);
    std::unique_ptr<Tape> tape = std::move(spare.back());
    spare.pop_back();
    return tape;
  }

  struct Shared {
    Kept kept;
    std::mutex mutex;
    std::vector<std::unique_ptr<Tape>> spare;  // One for each call that has overlapped another.
  };

  const std::shared_ptr<const CpuCodes> codes_;
  const bool keeps_;
  PerProcess<Shared> shared_;
};

}  // namespace

std::unique_ptr<Launcher> LoadForCpu(const v1::Artifact& artifact) {
  return std::make_unique<CpuLauncher>(std::make_shared<CpuCodes>(artifact), false);
}

}  // namespace ugtune

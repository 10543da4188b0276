// Runs CUDA source on the CPU, with a fiber for each thread. It checks, and never supplies a time.
#include "device/emulator/emulator.h"

#include "base/error.h"
#include "device/emulator/grid.h"
#include "device/runtime/host_device.h"
#include "device/runtime/library.h"
#include "device/runtime/sizes.h"

namespace ugtune {
namespace {

class EmulatedModule : public Module {
 public:
  EmulatedModule(Device& host, const v1::Artifact& artifact)
      : host_(host),
        warp_(artifact.target().starts_with("gfx9") ? 64 : emu::kWarpLanes),
        code_(artifact.binary()),
        launches_(artifact.launches()),
        setup_(static_cast<int>(artifact.setup())) {}

  void Run(const Bindings& bindings) override {
    counts_.Clear();
    for (int i = 0; i < launches_.size(); ++i) {
      const v1::Launch launch = LaunchAt(launches_[i], bindings.sizes);
      if (launch.grid().x() == 0 || !bindings.Runs(i, setup_)) continue;
      const SharedObject::Entry entry = code_.Find(launch.entry() + "_emulated");
      emu::Grid grid(host_, warp_, launch, bindings);
      emu::RunWithTwins(grid, [entry] { entry(nullptr); }, counts_);
    }
  }

  v1::EmulatorCounts counts() const override { return counts_; }

  double Time(const Bindings& /*bindings*/) override {
    Refuse("the emulator checks kernels; it cannot time them");
  }

 private:
  Device& host_;
  int warp_;  // Tests also run HIP code here.
  SharedObject code_;
  google::protobuf::RepeatedPtrField<v1::Launch> launches_;
  int setup_;
  v1::EmulatorCounts counts_;
};

class Emulator : public HostDevice {
 public:
  v1::Backend backend() const override { return v1::BACKEND_EMULATOR; }
  std::string timer() const override { return ""; }
  std::unique_ptr<Module> LoadCode(const v1::Artifact& artifact) override {
    return std::make_unique<EmulatedModule>(*this, artifact);
  }
};

}  // namespace

std::unique_ptr<Device> OpenEmulator() { return std::make_unique<Emulator>(); }

}  // namespace ugtune

#include "server/machine.h"

#include <bit>
#include <regex>

#include "base/error.h"
#include "base/launchable_targets.h"
#include "base/utf8.h"
#include "base/util.h"
#include "codegen/lower.h"
#include "device/worker/worker.h"

namespace ugtune {
namespace {

// Starting a driver can take many seconds on a host with several GPUs.
constexpr double kDescribeDeadlineS = 120;
constexpr uint32_t kLargestAlignment = 256;
constexpr uint32_t kMostThreadsElsewhere = 256;  // For a CPU that is not this one.

std::vector<v1::Device> Describe(Worker& describer, const std::string& kind) {
  worker::Request request;
  request.set_describe(kind);
  const worker::Reply reply = describer.Call(request, kDescribeDeadlineS);
  return {reply.devices().begin(), reply.devices().end()};
}

v1::Device Absent(v1::Backend backend, const std::string& kind, const std::string& target) {
  v1::Device device;
  device.set_id(kind + ":" + target);
  device.set_backend(backend);
  device.set_model(target);
  device.set_target(target);
  return device;
}

bool Launches(const v1::Options& options, const std::string& target) {
  return EveryClientLaunches(target) || Contains(options.launchable_targets(), target);
}

std::string IdentityOf(const Placement& place, const std::string& target) {
  if (place.target.gpu) return fmt::format("cuda: {}, {}", place.device.model(), target);
  return fmt::format("cpu: {}, {}, {} thread{}", place.device.model(), target, place.target.cores,
                     place.target.cores == 1 ? "" : "s");
}

// Empty unless these ask for a CPU's target on an emulator.
std::string EmulatedCpu(const std::string& device, const std::string& target) {
  const std::string named = device.starts_with("emu:") ? device.substr(4) : "";
  const std::string& wanted = target.empty() ? named : target;
  const bool may_be_cpu = device == "emu" || CpuTargetNamed(named) != nullptr;
  return may_be_cpu && CpuTargetNamed(wanted) != nullptr ? wanted : "";
}

void RefuseHip(const Placement& place) {
  if (place.target.hip)
    Refuse("code for {} can only be shown or exported: hipcc builds it", place.target.name);
}

}  // namespace

std::string BestTarget(const std::string& own, const v1::Options& options) {
  for (const std::string& target : TargetsRunBy(own)) {
    if (Launches(options, target)) return target;
  }
  return own;
}

void RequireRunnable(const Placement& place) {
  RefuseHip(place);
  if (!place.native && !place.on_twins && place.device.backend() != v1::BACKEND_EMULATOR)
    Fail(ErrorCode::kMissingTool,
         "no device here runs {0}; `check` and `run` can emulate it, with --device emu:{0}",
         place.target.name);
}

void RequireLaunchable(const Placement& place, const v1::Options& options) {
  RefuseHip(place);
  if (Launches(options, place.target.name)) return;
  Refuse(
      "this client cannot launch code for {0}: upgrade it, or ask for {1}. A client that can lists "
      "\"{0}\" in `options.launchable_targets`",
      place.target.name, BestTarget(place.target.name, options));
}

void RequireLaunchable(const v1::Signature& signature, const v1::Options& options) {
  if (signature.sizes().empty() || options.launches_run_time_sizes()) return;
  Refuse(
      "this client cannot launch `{0}`, whose size `{1}` is known only at run time: upgrade it, or "
      "fix the size, as in -D {1}={2}. A client that can sets `options.launches_run_time_sizes`",
      signature.name(), signature.sizes(0).name(), signature.sizes(0).typical());
}

v1::Device Machine::Cpu() {
  const std::lock_guard lock(cpu_mutex_);
  // A missing compiler may have been installed since.
  if (!cpu_ || cpu_->compiler().empty()) {
    Worker describer;
    cpu_ = Describe(describer, "cpu")[0];
  }
  return *cpu_;
}

const std::vector<v1::Device>& Machine::Gpus() {
  const std::lock_guard lock(gpus_mutex_);
  if (gpus_) return *gpus_;
  // If none can be started, as for lack of descriptors, that says nothing about the GPUs.
  Worker describer;
  try {
    return gpus_.emplace(Describe(describer, "cuda"));
  } catch (const WorkerLost& lost) {
    // That says nothing about the GPUs, so the next call looks again.
    if (!lost.timed_out) Broken("while looking for GPUs, {}; --device cpu needs none", lost.what());
    no_gpu_reason_ = fmt::format("while looking for GPUs, {}", lost.what());
    return gpus_.emplace();
  } catch (const Error& error) {
    no_gpu_reason_ = AsUtf8(error.what());
    return gpus_.emplace();
  }
}

v1::Device Machine::Named(const std::string& name) {
  if (name.empty() || name == "auto") return Gpus().empty() ? Cpu() : Gpus()[0];
  if (name == "cpu") return Cpu();
  static const std::regex kForm(R"(cuda(?::(\d{1,4}))?|emu(?::(sm_\d{1,4}a?))?)");
  std::smatch parts;
  if (!std::regex_match(name, parts, kForm))
    Refuse("unknown device `{}`: use auto, cpu, cuda[:N] or emu[:TARGET]", name);
  if (name.starts_with("emu"))
    return Absent(v1::BACKEND_EMULATOR, "emu", parts[2].matched ? parts[2].str() : "sm_90");
  const int ordinal = parts[1].matched ? std::stoi(parts[1]) : 0;
  if (Gpus().empty()) throw Error(ErrorCode::kMissingTool, no_gpu_reason_);
  if (ordinal >= Count(Gpus()))
    Fail(ErrorCode::kMissingTool, "there is no {}: `ug-tune devices` lists this host's {} GPUs",
         name, Gpus().size());
  return Gpus()[ordinal];
}

Placement Machine::Place(const std::string& device, const v1::Options& options,
                         const std::string& target) {
  if (const std::string emulated = EmulatedCpu(device, target); !emulated.empty()) {
    Placement place = Place("cpu", options, emulated);
    place.native = false;
    place.on_twins = true;
    return place;
  }
  Placement place;
  const bool for_gpu = target.starts_with("sm_");
  const bool automatic = device.empty() || device == "auto";
  if (target.starts_with("gfx") && automatic) {
    place.device = Absent(v1::BACKEND_UNSPECIFIED, "hip", target);
    place.native = false;
  } else if (for_gpu && (automatic || device == "cuda") && Gpus().empty()) {
    place.device = Absent(v1::BACKEND_CUDA, "cuda", target);
    place.native = false;
  } else {
    place.device = Named(automatic && !target.empty() && !for_gpu ? "cpu" : device);
    place.native = target.empty() || Contains(TargetsRunBy(place.device.target()), target);
  }
  const bool cpu = place.device.backend() == v1::BACKEND_CPU;
  std::string name = target.empty() ? place.device.target() : target;
  // An emulator's name asks for its target.
  if (target.empty() && place.device.backend() != v1::BACKEND_EMULATOR)
    name = BestTarget(name, options);
  Target& built = place.target = Target::Named(name);
  if (built.gpu == cpu || (built.hip && !automatic))
    Refuse("the target {} is not one for the device {}", built.name, place.device.id());

  const auto& caches = place.device.cache_bytes();
  if (place.device.cores() > 0) built.cores = static_cast<int>(place.device.cores());
  // Code that this CPU cannot run is for another, whose caches the target describes better.
  if (!caches.empty() && (!cpu || CpuRuns(place.device.target(), built.name))) {
    if (caches.size() > 1) built.l1_bytes = static_cast<int64_t>(caches[0]);
    built.l2_bytes = static_cast<int64_t>(*caches.rbegin());
  }
  if (cpu && options.threads() > 0) {
    built.cores = static_cast<int>(
        std::min(options.threads(), place.native ? place.device.cores() : kMostThreadsElsewhere));
  }
  if (options.alignment() > 0) {
    if (!std::has_single_bit(options.alignment()))
      Refuse("the alignment must be a power of two, not {}", options.alignment());
    built.alignment = static_cast<int>(std::min(options.alignment(), kLargestAlignment));
  }

  built.tf32 = options.tf32() && !cpu;

  place.identity = IdentityOf(place, name);
  if (place.native && !EveryClientLaunches(name))
    place.older_identity = IdentityOf(place, BestTarget(name));
  place.options = fmt::format("align={}{}", built.alignment, built.tf32 ? " tf32" : "");
  place.stamp = fmt::format("generator {}; {}{}", kGeneratorVersion, place.device.compiler(),
                            cpu ? "" : "; " + place.device.driver());
  return place;
}

v1::ListDevicesResponse Machine::Devices() {
  v1::ListDevicesResponse response;
  for (const v1::Device& gpu : Gpus()) *response.add_devices() = gpu;
  *response.add_devices() = Cpu();
  response.set_no_gpu_reason(no_gpu_reason_);
  return response;
}

std::vector<std::string> Machine::Alike(const std::string& device, const Placement& place) {
  if (place.device.backend() != v1::BACKEND_CUDA || device.starts_with("cuda:"))
    return {place.device.id()};
  const auto is_alike = [&](const v1::Device& gpu) {
    return gpu.model() == place.device.model() && gpu.cores() == place.device.cores();
  };
  return Map(Filter(Gpus(), is_alike), &v1::Device::id);
}

}  // namespace ugtune

#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/parallel.h"
#include "codegen/target/target.h"
#include "server/quiet_lock.h"
#include "ugtune/v1/tuner.pb.h"

namespace ugtune {

// Where a request's code is to run, and under what the cache files it.
struct Placement {
  v1::Device device;
  Target target;
  // False if the request named a target that this device does not run, or no device at all.
  bool native = true;
  // Asked for as `emu:TARGET`: the CPU runs the code, with twins of the instructions that it lacks.
  bool on_twins = false;
  std::string identity;  // The device's kind and model, the target, and a CPU's thread count.
  // For a target that the first release lacked: the identity under which that filed this device.
  std::string older_identity;
  std::string options;
  std::string stamp;
};

// Of the targets that a device whose own is `own` runs, the best that the caller can launch.
std::string BestTarget(const std::string& own, const v1::Options& options = {});
// Refuses a target whose instructions the device lacks.
void RequireRunnable(const Placement& place);
// Refuses a target that has no artifacts, or whose artifacts the caller has not said that it knows.
void RequireLaunchable(const Placement& place, const v1::Options& options);
// Likewise for a kernel with run-time sizes.
void RequireLaunchable(const v1::Signature& signature, const v1::Options& options);

// This host's devices, and the lock that keeps measurements apart. Any thread may call it.
class Machine {
 public:
  // `device` and `target` are as in the API's Build.
  Placement Place(const std::string& device, const v1::Options& options,
                  const std::string& target = "");
  // The GPUs, then the CPU, each with its own target.
  v1::ListDevicesResponse Devices();

  // The ids of the devices that may do a request's work: the one that it names, or all GPUs like
  // the first where it names none.
  std::vector<std::string> Alike(const std::string& device, const Placement& place);

  QuietLock& quiet() { return quiet_; }

 private:
  v1::Device Cpu();
  const std::vector<v1::Device>& Gpus();
  v1::Device Named(const std::string& name);

  std::mutex cpu_mutex_;
  std::optional<v1::Device> cpu_;
  std::mutex gpus_mutex_;
  std::optional<std::vector<v1::Device>> gpus_;
  std::string no_gpu_reason_;
  QuietLock quiet_{UsableCores()};
};

}  // namespace ugtune

#pragma once

#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "codegen/target/target.h"
#include "ugtune/v1/tuner.pb.h"

namespace ugtune {

// Where a request's code is to run, and under what the cache files it.
struct Placement {
  v1::Device device;
  Target target;
  // False if the request named a target that is not this device's, or no device at all.
  bool native = true;
  std::string identity;  // The device's kind and model, and a CPU's thread count.
  std::string options;
  std::string stamp;
};

// This host's devices, and the lock that keeps measurements apart. Any thread may call it.
class Machine {
 public:
  // `device` and `target` are as in the API's Build.
  Placement Place(const std::string& device, const v1::Options& options,
                  const std::string& target = "");
  // The GPUs, then the CPU.
  v1::ListDevicesResponse Devices();

  // The ids of the devices that may do a request's work: the one that it names, or all GPUs like
  // the first where it names none.
  std::vector<std::string> Alike(const std::string& device, const Placement& place);

  // Held alone by a CPU measurement, and shared by everything that would disturb one.
  std::shared_mutex& quiet() { return quiet_; }

 private:
  v1::Device Cpu();
  const std::vector<v1::Device>& Gpus();
  v1::Device Named(const std::string& name);

  std::mutex cpu_mutex_;
  std::optional<v1::Device> cpu_;
  std::mutex gpus_mutex_;
  std::optional<std::vector<v1::Device>> gpus_;
  std::string no_gpu_reason_;
  std::shared_mutex quiet_;
};

}  // namespace ugtune

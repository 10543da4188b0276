#pragma once

#include "device/runtime/device.h"

namespace ugtune {

// `id` is "cpu", "cuda:N" or "emu:TARGET".
std::unique_ptr<Device> OpenDevice(const std::string& id);

// `kind` is "cpu" or "cuda". For "cuda", throws with advice if there is no usable GPU.
std::vector<v1::Device> DescribeDevices(const std::string& kind);

// Runs `artifact` on the bytes of each parameter, and leaves there what it made of them.
void RunOnce(Device& device, const v1::Artifact& artifact, std::vector<std::string>& arguments,
             const std::vector<bool>& by_value, const std::vector<int64_t>& sizes = {});

}  // namespace ugtune

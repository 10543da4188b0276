#pragma once

#include "device/runtime/device.h"

namespace ugtune {

std::unique_ptr<Device> OpenGpu(int ordinal);
std::vector<v1::Device> DescribeGpus();

}  // namespace ugtune

#pragma once

#include "device/runtime/device.h"

namespace ugtune {

std::unique_ptr<Device> OpenEmulator();

}  // namespace ugtune

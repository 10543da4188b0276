#pragma once

#include <fmt/core.h>

#include <utility>

#include "device/runtime/device.h"

namespace ugtune::emu {

// Ends the launch. The grid adds which block and thread were running.
template <typename... Args>
[[noreturn]] void Trap(fmt::format_string<Args...> format, Args&&... args) {
  throw Fault(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace ugtune::emu

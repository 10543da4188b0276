#pragma once

#include <memory>

#include "codegen/plan/plan.h"
#include "device/runtime/device.h"
#include "ir/kernel/kernel.h"

// Exports for ARM, built by Debian's cross-compiler and run by qemu-user.
namespace ugtune::test {

// Its binary is a program around the exported function, which the device below runs.
v1::Artifact CrossCompileExport(Kernel kernel, const Plan& plan);

// It emulates a CPU that has no more than each artifact's target.
std::unique_ptr<Device> OpenEmulatedArm();

}  // namespace ugtune::test

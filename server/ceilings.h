#pragma once

#include <functional>

#include "server/machine.h"

namespace ugtune {

// Times synthetic kernels on the device: multiply-adds that never leave the registers, and reading
// and copying at a range of sizes. Takes a second or two. The caller holds the device's job lock.
v1::Ceilings MeasureCeilings(Machine& machine, const Placement& place,
                             const std::function<bool()>& cancelled);

// What the tensor cores can do, given the rates that were measured. Some GPUs reach that only with
// instructions that no schedule uses.
double PeakMatrixGflops(const Target& target, const v1::Ceilings& measured);

}  // namespace ugtune

#pragma once

#include <functional>

#include "server/daemon.h"

namespace ugtune {

// Times synthetic kernels on the device: multiply-adds that never leave the registers, and reading
// and copying at a range of sizes. Takes a second or two, and needs the device's turn. Noisy
// ceilings are stored only in place of none, or of noisy ones.
v1::CalibrateResponse MeasureCeilings(Daemon& daemon, const Placement& place,
                                      const std::function<bool()>& cancelled);

// The stored ones, unless there are none, or they are noisy and the device is now quiet. Then it
// calls `announce`, and measures them.
v1::Ceilings CeilingsFor(Daemon& daemon, const Placement& place,
                         const std::function<bool()>& cancelled,
                         const std::function<void()>& announce);

// What the tensor cores can do, given the rates that were measured. Some GPUs reach that only with
// instructions that no schedule uses.
double PeakMatrixGflops(const Target& target, const v1::Ceilings& measured);

}  // namespace ugtune

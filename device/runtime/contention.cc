#include "base/contention.h"

#include <unistd.h>

#include "device/runtime/device.h"

namespace ugtune {

double Device::ContentionDuring(const std::function<void()>& timing) {
  const ContentionMeter meter(getpid());
  timing();
  return meter.Share();
}

}  // namespace ugtune

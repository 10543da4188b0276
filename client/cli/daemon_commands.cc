// The commands about the daemon itself: its devices and its end.
#include "client/cli/commands.h"
#include "client/cli/report.h"
#include "client/cli/requests.h"

namespace ugtune {
namespace {

double MemoryBandwidth(const v1::Ceilings& ceilings) {
  return ceilings.bandwidths().empty() ? 0 : ceilings.bandwidths().rbegin()->gigabytes_per_second();
}

Json CeilingsJson(const v1::Ceilings& ceilings) {
  return {{"gflops", ceilings.gflops()},
          {"memory_gbps", MemoryBandwidth(ceilings)},
          {"noisy", ceilings.noisy()}};
}

std::string CeilingsText(const v1::Ceilings& ceilings) {
  return fmt::format("{:.0f} GFLOP/s, {:.0f} GB/s from memory{}", ceilings.gflops(),
                     MemoryBandwidth(ceilings), ceilings.noisy() ? " (noisy: it was busy)" : "");
}

}  // namespace

int DevicesCommand(const Flags& flags) {
  const v1::ListDevicesResponse response = Connection(flags.endpoint).ListDevices();
  for (const v1::Device& device : response.devices()) {
    const v1::Ceilings& ceilings = device.ceilings();
    if (flags.json) {
      Json object = {{"id", device.id()},
                     {"model", device.model()},
                     {"target", device.target()},
                     {"cores", device.cores()},
                     {"memory_bytes", device.memory_bytes()},
                     {"compiler", device.compiler()},
                     {"driver", device.driver()}};
      if (device.has_ceilings()) object.update(CeilingsJson(ceilings));
      PrintJson(object);
      continue;
    }
    fmt::print(
        "{:<7} {}, {}, {} cores, {:.0f} GiB\n        {}\n", device.id(), device.model(),
        device.target(), device.cores(), static_cast<double>(device.memory_bytes()) / (1 << 30),
        device.compiler().empty() ? "no C compiler: install gcc or set CC" : device.compiler());
    if (device.has_ceilings())
      fmt::print("        measured ceilings: {}\n", CeilingsText(ceilings));
  }
  if (!flags.json && !response.no_gpu_reason().empty())
    fmt::print(stderr, "{}\n", response.no_gpu_reason());
  return 0;
}

int CalibrateCommand(const Flags& flags) {
  v1::CalibrateRequest request;
  request.set_device(flags.device);
  request.set_target(flags.target);
  *request.mutable_options() = OptionsFrom(flags);
  const v1::CalibrateResponse response = Connection(flags.endpoint).Calibrate(request);
  if (flags.json) {
    Json object = {{"device", response.device()}, {"stored", response.stored()}};
    object.update(CeilingsJson(response.ceilings()));
    PrintJson(object);
  } else {
    fmt::print("{}: {}{}\n", response.device(), CeilingsText(response.ceilings()),
               response.stored() ? "" : "; the earlier ceilings stay");
  }
  return 0;
}

int StopCommand(const Flags& flags) {
  fmt::print(stderr, "{}\n",
             Connection::Stop(flags.endpoint) ? "the daemon has stopped" : "no daemon was running");
  return 0;
}

}  // namespace ugtune

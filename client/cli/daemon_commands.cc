// The commands about the daemon itself: its devices and its end.
#include "client/cli/commands.h"
#include "client/cli/report.h"

namespace ugtune {

int DevicesCommand(const Flags& flags) {
  const v1::ListDevicesResponse response = Connection(flags.endpoint).ListDevices();
  for (const v1::Device& device : response.devices()) {
    const v1::Ceilings& ceilings = device.ceilings();
    const double bandwidth =
        ceilings.bandwidths().empty() ? 0 : ceilings.bandwidths().rbegin()->gigabytes_per_second();
    if (flags.json) {
      Json object = {{"id", device.id()},
                     {"model", device.model()},
                     {"target", device.target()},
                     {"cores", device.cores()},
                     {"memory_bytes", device.memory_bytes()},
                     {"compiler", device.compiler()},
                     {"driver", device.driver()}};
      if (device.has_ceilings())
        object.update({{"gflops", ceilings.gflops()}, {"memory_gbps", bandwidth}});
      PrintJson(object);
      continue;
    }
    fmt::print(
        "{:<7} {}, {}, {} cores, {:.0f} GiB\n        {}\n", device.id(), device.model(),
        device.target(), device.cores(), static_cast<double>(device.memory_bytes()) / (1 << 30),
        device.compiler().empty() ? "no C compiler: install gcc or set CC" : device.compiler());
    if (device.has_ceilings())
      fmt::print("        measured ceilings: {:.0f} GFLOP/s, {:.0f} GB/s from memory\n",
                 ceilings.gflops(), bandwidth);
  }
  if (!flags.json && !response.no_gpu_reason().empty())
    fmt::print(stderr, "{}\n", response.no_gpu_reason());
  return 0;
}

int StopCommand(const Flags& flags) {
  fmt::print(stderr, "{}\n",
             Connection::Stop(flags.endpoint) ? "the daemon has stopped" : "no daemon was running");
  return 0;
}

}  // namespace ugtune

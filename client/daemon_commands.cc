// The commands about the daemon itself: its cache, its devices, its end.
#include "base/error.h"
#include "client/commands.h"
#include "client/report.h"

namespace ugtune {
namespace {

constexpr size_t kShownKeyDigits = 12;

v1::ListEntriesResponse Entries(const Flags& flags, bool details) {
  v1::ListEntriesRequest request;
  request.set_match(flags.match);
  request.set_details(details);
  return Connection(flags.server).ListEntries(request);
}

std::string StateName(const v1::Entry& entry) {
  return LowerName(v1::EntryState_Name(entry.state()), "ENTRY_STATE_");
}

Json EntryJson(const v1::Entry& entry) {
  Json object = ResultJson(entry.result());
  object.erase("cached");
  object.update({{"state", StateName(entry)},
                 {"options", entry.options()},
                 {"stamp", entry.stamp()},
                 {"updated_at", entry.updated_at()}});
  return object;
}

}  // namespace

int CacheListCommand(const Flags& flags) {
  const v1::ListEntriesResponse response = Entries(flags, false);
  size_t width = 4;
  for (const v1::Entry& entry : response.entries())
    width = std::max(width, entry.result().signature().name().size());
  const auto row = [&](const std::string& key, const std::string& name, const std::string& time,
                       const std::string& state, const std::string& device) {
    fmt::print("{:<{}}  {:<{}}  {:>9}  {:<8}  {}\n", key.substr(0, kShownKeyDigits),
               kShownKeyDigits, name, width, time, state, device);
  };
  if (!flags.json)
    response.entries().empty() ? fmt::print(stderr, "no entries\n")
                               : row("KEY", "NAME", "TIME", "STATE", "DEVICE");
  for (const v1::Entry& entry : response.entries()) {
    const v1::Result& result = entry.result();
    flags.json ? PrintJson(EntryJson(entry))
               : row(result.key(), result.signature().name(),
                     FormatTime(result.timing().median_us()), StateName(entry), result.device());
  }
  return 0;
}

int CacheShowCommand(const Flags& flags) {
  const v1::ListEntriesResponse response = Entries(flags, true);
  if (response.entries().empty())
    Fail(ErrorCode::kNotFound,
         "no entry has the name or key `{}`; `ug-tune cache list` shows them all", flags.match);
  for (const v1::Entry& entry : response.entries()) {
    if (!flags.json) {
      fmt::print("{}{}  key     {}\n  entry   {}, {}, {} trials stored, updated {}\n  stamp   {}\n",
                 entry.kernel(), ResultText(entry.result()), entry.result().key(), StateName(entry),
                 entry.options(), entry.trials_size(), entry.updated_at(), entry.stamp());
      continue;
    }
    Json object = EntryJson(entry);
    object["kernel"] = entry.kernel();
    for (const v1::Trial& trial : entry.trials()) {
      object["history"].push_back(
          {{"schedule", trial.schedule()},
           {"outcome", LowerName(v1::Outcome_Name(trial.outcome()), "OUTCOME_")},
           {"time_us", trial.time_us()},
           {"detail", trial.detail()}});
    }
    PrintJson(object);
  }
  return 0;
}

int DevicesCommand(const Flags& flags) {
  const v1::ListDevicesResponse response = Connection(flags.server).ListDevices();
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
             Connection::Stop(flags.server) ? "the daemon has stopped" : "no daemon was running");
  return 0;
}

}  // namespace ugtune

// The `cache` commands.
#include <iostream>

#include "base/enum_names.h"
#include "base/error.h"
#include "base/files.h"
#include "base/request_limit.h"
#include "client/cli/report.h"
#include "client/cli/requests.h"

namespace ugtune {
namespace {

constexpr size_t kShownKeyDigits = 12;

}  // namespace

int CacheListCommand(const Flags& flags) {
  const v1::ListEntriesResponse response = MatchingEntries(flags, false);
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
    flags.json
        ? PrintJson(EntryJson(entry))
        : row(result.key(), result.signature().name(), FormatTime(result.timing().median_us()),
              LowerName(entry.state()), result.device());
  }
  return 0;
}

int CacheShowCommand(const Flags& flags) {
  const v1::ListEntriesResponse response = MatchingEntries(flags, true);
  if (response.entries().empty())
    Fail(ErrorCode::kNotFound,
         "no entry has the name or key `{}`; `ug-tune cache list` shows them all", flags.match);
  for (const v1::Entry& entry : response.entries()) {
    if (!flags.json) {
      fmt::print("{}{}  key     {}\n  entry   {}, {}, {} trials stored, updated {}\n  stamp   {}\n",
                 entry.kernel(), ResultText(entry.result()), entry.result().key(),
                 LowerName(entry.state()), entry.options(), entry.trials_size(), entry.updated_at(),
                 entry.stamp());
      continue;
    }
    PrintJson(DetailedEntryJson(entry));
  }
  return 0;
}

int CacheStatsCommand(const Flags& flags) {
  const v1::GetCacheStatsResponse stats =
      Connection(flags.endpoint).GetCacheStats(FilterFrom(flags));
  const uint64_t entries = stats.complete() + stats.partial() + stats.stale();
  const std::map devices(stats.devices().begin(), stats.devices().end());
  if (flags.json) {
    PrintJson({{"entries", entries},
               {"complete", stats.complete()},
               {"partial", stats.partial()},
               {"stale", stats.stale()},
               {"trials", stats.trials()},
               {"devices", devices},
               {"bytes", stats.bytes()},
               {"limit_bytes", stats.limit_bytes()}});
    return 0;
  }
  const auto megabytes = [](uint64_t bytes) {
    return fmt::format("{:.1f} MB", static_cast<double>(bytes) / (1 << 20));
  };
  fmt::print("entries  {} ({} complete, {} partial, {} stale)\n", entries, stats.complete(),
             stats.partial(), stats.stale());
  for (const auto& [device, count] : devices) fmt::print("         {} on {}\n", count, device);
  fmt::print("trials   {}\nsize     {}, {}\n", stats.trials(), megabytes(stats.bytes()),
             stats.limit_bytes() == 0 ? "with no limit" : "of " + megabytes(stats.limit_bytes()));
  return 0;
}

int CacheRemoveCommand(const Flags& flags) {
  v1::DeleteEntriesRequest request;
  *request.mutable_filter() = FilterFrom(flags);
  request.set_all(flags.all);
  request.set_trials_only(flags.trials_only);
  const v1::DeleteEntriesResponse removed = Connection(flags.endpoint).DeleteEntries(request);
  if (removed.entries() == 0 && !flags.match.empty() && !flags.trials_only)
    Fail(ErrorCode::kNotFound,
         "no entry matches `{}`, as a name or as 8 digits or more of a key; `ug-tune cache list` "
         "shows them all",
         flags.match);
  flags.json
      ? PrintJson({{"entries", removed.entries()}, {"trials", removed.trials()}})
      : fmt::print("removed {} entries and {} trials\n", removed.entries(), removed.trials());
  return 0;
}

int CacheExportCommand(const Flags& flags) {
  const std::string text = Connection(flags.endpoint).ExportEntries(FilterFrom(flags));
  if (!flags.out.empty()) {
    ReplaceFile(flags.out, text);
  } else if (!(std::cout << text << std::flush)) {
    Broken("cannot write the export: {}", std::strerror(errno));
  }
  return 0;
}

int CacheImportCommand(const Flags& flags) {
  Connection daemon(flags.endpoint);
  for (const std::string& file : flags.files) {
    const std::string path = file == "-" ? "/dev/stdin" : file;
    const v1::ImportEntriesResponse done =
        daemon.ImportEntries(ReadText(path, kLargestImportBytes), path, flags.replace);
    flags.json
        ? PrintJson({{"file", file}, {"imported", done.imported()}, {"skipped", done.skipped()}})
        : fmt::print("{}: imported {} entries, and skipped {} that are here already\n", file,
                     done.imported(), done.skipped());
  }
  return 0;
}

}  // namespace ugtune

// `report`: the cache as one HTML file.
#include <boost/algorithm/string/replace.hpp>

#include "base/files.h"
#include "client/cli/report.h"
#include "client/cli/requests.h"
#include "report_page_text.h"

namespace ugtune {

int ReportCommand(const Flags& flags) {
  const v1::ListEntriesResponse listed = MatchingEntries(flags, true);
  Json entries = Json::array();
  for (const v1::Entry& entry : listed.entries()) {
    Json& object = entries.emplace_back(DetailedEntryJson(entry));
    object["source"] = entry.source();
    object["gflops"] = entry.ceilings().gflops();
    object["matrix_gflops"] =
        std::max(entry.ceilings().matrix_gflops(), entry.ceilings().peak_matrix_gflops());
    object["bandwidths"] = Json::array();
    for (const v1::Ceilings::Bandwidth& level : entry.ceilings().bandwidths())
      object["bandwidths"].push_back({level.working_set_bytes(), level.gigabytes_per_second()});
  }
  // With no `<` in it, nothing in the data can end its element.
  const std::string data = boost::replace_all_copy(
      entries.dump(-1, ' ', false, Json::error_handler_t::replace), "<", "\\u003c");
  const std::string path = flags.out.empty() ? "ug-tune-report.html" : flags.out;
  ReplaceFile(
      path,
      fmt::format(
          "{}<script id=\"data\" type=\"application/json\">{}</script>\n<script>{}</script>\n",
          kReportPage, data, kReportScript));
  flags.json ? PrintJson({{"file", path}, {"entries", entries.size()}}) : fmt::print("{}\n", path);
  return 0;
}

}  // namespace ugtune

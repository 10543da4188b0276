#include "bench/recorded_space.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/files.h"
#include "base/util.h"

namespace ugtune {
namespace {

// As if four compilers worked side by side.
constexpr int kReplayedRound = 4;

}  // namespace

RecordedSpace::RecordedSpace(std::string_view csv, std::string_view file_name) {
  if (csv.starts_with("\x1f\x8b")) Refuse("{}: it is compressed; unzip it first", file_name);
  const std::vector<std::string> lines = absl::StrSplit(std::string(WithoutBom(csv)), '\n');
  const auto cells_of = [](const std::string& line) {
    std::vector<std::string> cells = absl::StrSplit(line, ',');
    for (std::string& cell : cells) absl::StripAsciiWhitespace(&cell);
    return cells;
  };
  const std::vector<std::string> header = cells_of(lines[0]);
  if (header.back() != "time_ms") Refuse("{}:1: the last column must be `time_ms`", file_name);
  std::vector<std::set<int64_t>> values(header.size() - 1);
  for (int line = 2; line <= Count(lines); ++line) {
    const std::vector<std::string> cells = cells_of(lines[line - 1]);
    if (cells == std::vector<std::string>{""}) continue;
    if (cells.size() != header.size())
      Refuse("{}:{}: it has {} cells, and the header {}", file_name, line, cells.size(),
             header.size());
    std::vector<int64_t>& row = rows_.emplace_back(values.size());
    for (size_t i = 0; i < row.size(); ++i) {
      if (!absl::SimpleAtoi(cells[i], &row[i]))
        Refuse("{}:{}: `{}` must be an integer, not `{}`", file_name, line, header[i], cells[i]);
      values[i].insert(row[i]);
    }
    double time = 0;
    if (!cells.back().empty() &&
        (!absl::SimpleAtod(cells.back(), &time) || !std::isfinite(time) || time <= 0))
      Refuse("{}:{}: `time_ms` must be empty or a positive number, not `{}`", file_name, line,
             cells.back());
    times_.push_back(time > 0 ? std::optional(time) : std::nullopt);
    row_of_.emplace(row, Count(rows_) - 1);
  }
  if (rows_.empty()) Refuse("{}: it has no data rows", file_name);
  for (size_t i = 0; i < values.size(); ++i)
    knobs_.push_back({fmt::format("{}.{}", i, header[i]), {values[i].begin(), values[i].end()}});
}

const KnobSpace::Point& RecordedSpace::At(int point) const {
  const auto [entry, fresh] = points_.try_emplace(point);
  for (size_t i = 0; fresh && i < knobs_.size(); ++i) {
    if (knobs_[i].options.size() > 1)
      entry->second.knobs.push_back({knobs_[i].name, knobs_[i].options, rows_[point][i]});
  }
  return entry->second;
}

std::optional<int> RecordedSpace::With(int point, const std::string& knob, int64_t value) {
  std::vector<int64_t> row = rows_[point];
  row[std::ranges::find(knobs_, knob, &Knob::name) - knobs_.begin()] = value;
  const auto found = row_of_.find(row);
  return found == row_of_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<int> RecordedSpace::Replay(int evaluations, uint64_t seed) {
  Strategy strategy(*this, seed);
  std::vector<int> tried;
  evaluations = std::min(evaluations, Count(rows_));
  while (Count(tried) < evaluations) {
    for (const int row : strategy.Propose(kReplayedRound)) {
      strategy.Observe(row, times_[row]);
      tried.push_back(row);
    }
  }
  tried.resize(evaluations);
  return tried;
}

}  // namespace ugtune

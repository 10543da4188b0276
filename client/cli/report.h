#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <string>

#include "base/util.h"
#include "ugtune/v1/tuner.pb.h"

// Results as people and programs read them.
namespace ugtune {

using Json = nlohmann::ordered_json;

// Three digits and a fitting unit.
std::string FormatTime(double microseconds);
std::string Indented(const std::string& lines, int spaces);

std::string ResultText(const v1::Result& result);
Json ResultJson(const v1::Result& result);
Json EntryJson(const v1::Entry& entry);
// With its kernel and trials.
Json DetailedEntryJson(const v1::Entry& entry);
std::string CountsText(const v1::EmulatorCounts& counts);
Json CountsJson(const v1::EmulatorCounts& counts);
// One line on stdout, at once.
void PrintJson(const Json& object);

// A line on stderr that is rewritten in place. Where that is no terminal, it says just what starts.
class ProgressLine {
 public:
  explicit ProgressLine(std::string name);
  ~ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  void Update(const v1::Progress& progress);

 private:
  std::string name_;
  bool live_;
  bool started_ = false;
};

}  // namespace ugtune

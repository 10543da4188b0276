#include "server/cache_text.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/error.h"
#include "base/files.h"
#include "base/json_size.h"
#include "ir/front_end.h"
#include "ir/kernel/limits.h"
#include "server/daemon.h"

namespace ugtune {
namespace {

// Lines are written in a fixed order. Reading them so would take quadratic time.
using WrittenLine = nlohmann::ordered_json;
using Line = nlohmann::json;

constexpr const char* kTextFormat = "ug-tune cache";
constexpr int kTextVersion = 1;
constexpr size_t kLongestDeviceName = 200;
constexpr double kLongestTimeUs = 1e15;

// An earlier release imported any number.
double FourDigits(double time_us) {
  return std::strtod(fmt::format("{:.4g}", std::clamp(time_us, 0.0, kLongestTimeUs)).c_str(),
                     nullptr);
}

// The kernel alone, in the notation, if that keeps its key: people can read it, and it holds
// nothing else of the file that it came from.
std::optional<std::pair<Kernel, Program>> AsNotation(const std::string& text,
                                                     const std::string& key) {
  v1::Kernel message;
  message.mutable_notation()->set_text(text);
  try {
    const Kernel kernel = ReadKernel(message);
    const Program program = Canonicalize(kernel);
    if (program.key == key) return std::pair(kernel, program);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
  }
  return std::nullopt;
}

WrittenLine MessageJson(v1::Kernel message) {
  if (message.has_notation()) message.mutable_notation()->clear_file_name();
  if (message.has_ssa_json()) message.mutable_ssa_json()->clear_file_name();
  std::string text;
  if (!google::protobuf::util::MessageToJsonString(message, &text).ok())
    Broken("a kernel cannot be written as JSON");
  // This sorts the keys, whose order protobuf leaves open.
  return nlohmann::json::parse(text);
}

template <typename T>
T Field(const Line& line, const std::string& name, std::optional<T> if_missing = std::nullopt) {
  if (!line.contains(name) && !if_missing) Refuse("`{}` is missing", name);
  try {
    return line.contains(name) ? line[name].get<T>() : *if_missing;
  } catch (const Line::type_error&) {
    Refuse("`{}` has the wrong type", name);
  }
}

double TimeIn(const Line& line, const std::string& name) {
  const auto time_us = Field<double>(line, name, 0);
  if (time_us < 0 || time_us > kLongestTimeUs)
    Refuse("`{}` must be from 0 to {:g}", name, kLongestTimeUs);
  return time_us;
}

v1::Kernel KernelIn(const Line& line) {
  v1::Kernel message;
  if (!line.contains("kernel") || !line["kernel"].is_object()) {
    message.mutable_notation()->set_text(Field<std::string>(line, "kernel"));
  } else if (const auto status =
                 google::protobuf::util::JsonStringToMessage(line["kernel"].dump(), &message);
             !status.ok()) {
    Refuse("`kernel` is not a ugtune.v1.Kernel: {}", std::string(status.message()));
  }
  return message;
}

// Nothing if the line has none, or has one for the form that an earlier release gave the kernel.
std::vector<Piece> ScheduleIn(const Line& line, const Kernel& kernel, const Program& program) {
  const auto text = Field<std::string>(line, "schedule");
  try {
    if (!text.empty()) return ParsePieces(kernel, program, text);
  } catch (const Error&) {
    if (Field<std::string>(line, "key", program.key) == program.key) throw;
  }
  return {};
}

ImportedEntry ParseEntry(const Line& line) {
  static const std::regex kDevice("(cpu|cuda): [ -~]+");
  static const std::regex kOptions(R"(align=\d{1,3}( tf32)?)");
  const auto device = Field<std::string>(line, "device");
  const auto options = Field<std::string>(line, "options");
  if (device.size() > kLongestDeviceName || !std::regex_match(device, kDevice))
    Refuse("`device` must be as `ug-tune cache list` shows it");
  if (!std::regex_match(options, kOptions)) Refuse("`options` must be as in `align=16 tf32`");

  const v1::Kernel message = KernelIn(line);
  const Kernel kernel = ReadKernel(message);
  const Program program = Canonicalize(kernel);
  const std::vector<Piece> pieces = ScheduleIn(line, kernel, program);
  CacheEntry entry = NewEntry({program.key, device, options}, message, kernel, program, pieces);
  entry.stamp = kImportedStamp;
  entry.complete = !pieces.empty() && Field<bool>(line, "complete", true);
  entry.result.mutable_timing()->set_median_us(TimeIn(line, "time_us"));
  entry.result.mutable_timing()->set_timer(Field<std::string>(line, "timer", ""));
  entry.result.mutable_default_timing()->set_median_us(TimeIn(line, "default_time_us"));
  entry.result.set_floor_us(TimeIn(line, "floor_us"));
  entry.result.set_noisy(Field<bool>(line, "noisy", false));
  using KnobMap = std::map<std::string, int64_t>;
  return {entry, Field<KnobMap>(line, "knobs", KnobMap())};
}

Line ParseLine(std::string_view text) {
  if (const auto excess = JsonExcess(text)) Refuse("this line is too large: {}", *excess);
  Line line = Line::parse(text, nullptr, false);
  if (!line.is_object()) Refuse("this line is not a JSON object");
  return line;
}

}  // namespace

std::string CacheTextHeader() {
  return WrittenLine{{"format", kTextFormat}, {"version", kTextVersion}}.dump() + "\n";
}

std::string PrintCacheLine(const CacheEntry& entry, const std::map<std::string, int64_t>& knobs) {
  const v1::Result& result = entry.result;
  const std::string notation = PrintKernel(ReadKernel(entry.kernel));
  const auto printed = AsNotation(notation, entry.id.key);
  std::string schedule;
  if (!entry.canonical_schedule.empty()) {
    schedule = printed ? PrintPieces(printed->second, ParsePieces(printed->first, printed->second,
                                                                  entry.canonical_schedule))
                       : result.schedule();
  }
  WrittenLine line = {{"name", result.signature().name()},
                      {"device", entry.id.device},
                      {"options", entry.id.options},
                      {"key", entry.id.key},
                      {"complete", entry.complete},
                      {"time_us", FourDigits(result.timing().median_us())},
                      {"default_time_us", FourDigits(result.default_timing().median_us())},
                      {"floor_us", FourDigits(result.floor_us())},
                      {"timer", result.timing().timer()},
                      {"schedule", schedule},
                      {"knobs", knobs},
                      {"kernel", printed ? WrittenLine(notation) : MessageJson(entry.kernel)}};
  if (result.noisy()) line["noisy"] = true;
  return line.dump() + "\n";
}

void CacheTextReader::Add(std::string_view piece) {
  while (true) {
    const size_t length = std::min(piece.find('\n'), piece.size());
    if (line_.size() + length > kMostTextBytes)
      Refuse("{}:{}: this line is over the limit of {} bytes", file_name_, number_, kMostTextBytes);
    line_ += piece.substr(0, length);
    if (length == piece.size()) return;
    piece.remove_prefix(length + 1);
    try {
      EndLine();
    } catch (const Error& error) {
      Refuse("{}:{}: {}", file_name_, number_, error.what());
    }
    line_.clear();
    ++number_;
  }
}

void CacheTextReader::EndLine() {
  const std::string_view text = number_ == 1 ? WithoutBom(line_) : line_;
  if (text.find_first_not_of(" \t\r") == std::string::npos) return;
  const Line line = ParseLine(text);
  if (has_header_ && !line.contains("format")) return entries_.push_back(ParseEntry(line));
  if (Field<std::string>(line, "format", "") != kTextFormat)
    Refuse("this is not what `ug-tune cache export` writes");
  if (const int version = Field<int>(line, "version"); version != kTextVersion)
    Refuse("it has version {}, and this ug-tune knows {}: upgrade it", version, kTextVersion);
  has_header_ = true;
}

std::vector<ImportedEntry> CacheTextReader::Finish() {
  Add("\n");
  if (!has_header_) Refuse("{}: it is empty", file_name_);
  return std::move(entries_);
}

std::vector<ImportedEntry> ParseCacheText(std::string_view text, const std::string& file_name) {
  CacheTextReader reader(file_name);
  reader.Add(text);
  return reader.Finish();
}

}  // namespace ugtune

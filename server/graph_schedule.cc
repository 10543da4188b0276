#include "server/graph_schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr size_t kKeyDigits = 12;

// Each part's text is padded to its place, so the lines are held once for each part.
constexpr int kMostLines = 1 << 18;

// These two remove what they give from `text`.
std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string_view TakeWord(std::string_view& line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t\r"), line.size()));
  const std::string_view word = line.substr(0, line.find_first_of(" \t\r#"));
  line.remove_prefix(word.size());
  return word;
}

}  // namespace

bool IsGraphSchedule(std::string_view text) {
  for (text = WithoutBom(text); !text.empty();) {
    std::string_view line = TakeLine(text);
    if (const std::string_view word = TakeWord(line); !word.empty()) return word == "part";
  }
  return false;
}

std::string PartHeading(const v1::Result::Part& part) {
  return fmt::format("part {}  # {}, {}", part.key().substr(0, kKeyDigits), part.name(),
                     part.count() == 0
                         ? "in the setup"
                         : fmt::format("{} step{}", part.count(), part.count() == 1 ? "" : "s"));
}

std::string JoinGraphSchedule(const CutGraph& graph, const std::vector<std::string>& texts) {
  std::string joined;
  for (int i = 0; i < Count(texts); ++i)
    joined += fmt::format("{}\n{}", PartHeading(graph.parts[i].facts), texts[i]);
  return joined;
}

std::vector<std::string> SplitGraphSchedule(const CutGraph& graph, std::string_view text,
                                            std::string_view file_name) {
  std::vector<std::string> texts(graph.parts.size());
  std::vector<bool> named(texts.size());
  std::string* current = nullptr;
  int number = 0;
  int pending = 0;  // Lines that `current` still lacks.
  for (text = WithoutBom(text); !text.empty(); ++pending) {
    if (++number > kMostLines) Refuse("{}: it has over {} lines", file_name, kMostLines);
    const std::string_view line = TakeLine(text);
    std::string_view rest = line;
    const std::string_view first = TakeWord(rest);
    if (first.empty()) continue;
    if (first != "part" && current != nullptr) {
      current->append(std::exchange(pending, -1), '\n').append(line).push_back('\n');
      continue;
    }
    const std::string_view key = TakeWord(rest);
    if (first != "part" || key.size() < kKeyDigits || !TakeWord(rest).empty()) {
      Refuse("{}:{}: `{}` is a graph, so expected `part` and {} digits of a part's key", file_name,
             number, graph.signature.name(), kKeyDigits);
    }
    const auto part = std::ranges::find_if(
        graph.parts, [&](const CutGraph::Part& one) { return one.facts.key().starts_with(key); });
    if (part == graph.parts.end()) {
      Refuse("{}:{}: `{}` has no such part; `ug-tune show --as schedule` lists them", file_name,
             number, graph.signature.name());
    }
    const auto position = part - graph.parts.begin();
    if (named[position]) Refuse("{}:{}: this part already has a schedule", file_name, number);
    named[position] = true;
    current = &texts[position];
    pending = number - 1;
  }
  return texts;
}

}  // namespace ugtune

#include "server/graph_schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr size_t kKeyDigits = 12;

std::vector<std::string> WordsOf(const std::string& line) {
  std::istringstream words(line.substr(0, line.find('#')));
  return {std::istream_iterator<std::string>(words), {}};
}

}  // namespace

bool IsGraphSchedule(std::string_view text) {
  std::istringstream lines{std::string(WithoutBom(text))};
  for (std::string line; std::getline(lines, line);) {
    if (const std::vector<std::string> words = WordsOf(line); !words.empty())
      return words[0] == "part";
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
  std::istringstream lines{std::string(WithoutBom(text))};
  int number = 0;
  int pending = 0;  // Lines that `current` still lacks.
  for (std::string line; std::getline(lines, line); ++pending) {
    ++number;
    const std::vector<std::string> words = WordsOf(line);
    if (words.empty()) continue;
    if (words[0] != "part" && current != nullptr) {
      *current += std::string(std::exchange(pending, -1), '\n') + line + "\n";
      continue;
    }
    if (words[0] != "part" || words.size() != 2 || words[1].size() < kKeyDigits) {
      Refuse("{}:{}: `{}` is a graph, so expected `part` and {} digits of a part's key", file_name,
             number, graph.signature.name(), kKeyDigits);
    }
    const auto part = std::ranges::find_if(graph.parts, [&](const CutGraph::Part& one) {
      return one.facts.key().starts_with(words[1]);
    });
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

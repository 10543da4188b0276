#include "client/rpc/excerpts.h"

#include <utility>

namespace ugtune {
namespace {

// Every line stays, so a lone \r must not come to stand before a \n.
void AppendBare(std::string_view text, bool keeps_code, std::string& bare) {
  bool keeps = keeps_code;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) == "\r\n") continue;
    const bool ends_line = text[i] == '\r' || text[i] == '\n';
    keeps = ends_line ? keeps_code : keeps && text[i] != '#';
    if (ends_line || keeps) bare += ends_line ? '\n' : text[i];
  }
}

}  // namespace

Excerpts::Excerpts(std::string text, const v1::ParseResponse& outline) : text_(std::move(text)) {
  if (outline.text_ranges_size() < 2) return;
  const std::string_view whole = text_;
  size_t done = 0;
  for (const v1::ParseResponse::TextRange& range : outline.text_ranges()) {
    AppendBare(whole.substr(done, range.begin() - done), true, rest_);
    Place& place = places_.emplace_back(
        Place{whole.substr(range.begin(), range.end() - range.begin()), rest_.size()});
    AppendBare(place.text, false, rest_);
    place.end = rest_.size();
    done = range.end();
  }
  AppendBare(whole.substr(done), true, rest_);
}

std::string Excerpts::Of(int kernel) const {
  if (places_.empty()) return text_;
  const Place& place = places_.at(kernel);
  std::string after = rest_.substr(place.end);
  after.erase(after.find_last_not_of(" \t\n") + 1);
  return rest_.substr(0, place.begin).append(place.text).append(after) + "\n";
}

}  // namespace ugtune

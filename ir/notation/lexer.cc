#include "ir/notation/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>
#include <vector>

#include "base/cancellation.h"
#include "base/files.h"
#include "base/util.h"
#include "ir/kernel/limits.h"

namespace ugtune {
namespace {

using Kind = Token::Kind;

// Each becomes a node of the syntax tree. Real kernels have one in every 3 to 5 bytes.
constexpr int kMostWords = 3'000'000;
constexpr int kMostItemsInABracket = 65536;
constexpr size_t kLongestToken = 65536;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

// Sets the kind and text of the token at the start of `rest`.
void Scan(std::string_view rest, Token& token) {
  const auto at = [&](size_t i) { return i < rest.size() ? rest[i] : '\0'; };
  size_t end = 1;
  const auto skip_digits = [&] {
    while (IsDigit(at(end))) ++end;
  };
  if (IsLetter(rest[0])) {
    token.kind = Kind::kName;
    while (IsLetter(at(end)) || IsDigit(at(end))) ++end;
  } else if (IsDigit(rest[0])) {
    token.kind = Kind::kInteger;
    skip_digits();
    if (at(end) == '.' && at(end + 1) != '.') {
      if (!IsDigit(at(++end))) token.Refuse("a point needs a digit on each side");
      token.kind = Kind::kReal;
      skip_digits();
    }
    const size_t sign = at(end + 1) == '-' || at(end + 1) == '+' ? 1 : 0;
    if ((at(end) == 'e' || at(end) == 'E') && IsDigit(at(end + 1 + sign))) {
      token.kind = Kind::kReal;
      end += 1 + sign;
      skip_digits();
    }
    if (IsLetter(at(end))) token.Refuse("unexpected `{}` in a number", at(end));
  } else {
    constexpr std::array<std::string_view, 9> kPairs = {
        "->", "..", "+=", "==", "!=", "<=", ">=", "<<", ">>"};
    token.kind = Kind::kSymbol;
    if (Contains(std::string_view("<=>."), at(1)) && Contains(kPairs, rest.substr(0, 2))) {
      end = 2;
    } else if (rest[0] == '.' && IsDigit(at(1))) {
      token.Refuse("a point needs a digit on each side");
    } else if (rest[0] < ' ' || rest[0] > '~') {
      token.Refuse("unexpected byte {:#04x}: outside comments, the text must be plain ASCII",
                   static_cast<unsigned char>(rest[0]));
    } else if (rest[0] == '?') {
      token.Refuse("unexpected character `?`; to choose a value, write select(test, a, b)");
    } else if (!Contains(std::string_view("+-*/%<>=!&|^()[]{},:@"), rest[0])) {
      token.Refuse("unexpected character `{}`", rest[0]);
    }
  }
  // Errors quote it, and code repeats it.
  if (end > kLongestToken) token.Refuse("this has over {} characters", kLongestToken);
  token.text = rest.substr(0, end);
}

}  // namespace

Token TokenStream::Scanner::Next() {
  while (!rest.empty()) {
    const char first = rest[0];
    Token token = place;
    if (first == '\n' || first == '\r') {
      rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
      ++place.line;
      place.column = 1;
      if (open_brackets > 0 || std::exchange(after_line_end, true)) continue;
      token.kind = Kind::kLineEnd;
      token.text = "\n";
      return token;
    }
    size_t length = 1;
    if (first == '#') {
      while (length < rest.size() && rest[length] != '\n' && rest[length] != '\r') ++length;
    } else if (first != ' ' && first != '\t') {
      Scan(rest, token);
      length = token.text.size();
    }
    rest.remove_prefix(length);
    place.column += static_cast<int>(length);
    if (token.text.empty()) continue;
    if (first == '(' || first == '[') ++open_brackets;
    if ((first == ')' || first == ']') && open_brackets > 0) --open_brackets;
    after_line_end = false;
    return token;
  }
  return place;
}

void TokenStream::RequireModest(Scanner scanner) {
  struct Bracket {
    Token token;
    int commas = 0;
  };
  std::vector<Bracket> open;
  int words = 0;
  int marks = 0;
  for (Token token = scanner.Next(); token.kind != Kind::kFileEnd; token = scanner.Next()) {
    StopIfAbandoned();
    const char first = token.text[0];
    if (first == '}' && !open.empty()) break;
    if (first == '(' || first == '[') {
      // A parameter's shape lies within two more.
      if (Count(open) == kMostNesting + 2) token.Refuse("nested over {} levels deep", kMostNesting);
      open.push_back({token});
    } else if (first == ')' || first == ']') {
      if (!open.empty()) open.pop_back();
    } else if (first == ',') {
      if (!open.empty() && ++open.back().commas == kMostItemsInABracket)
        open.back().token.Refuse("this bracket holds over {} items", kMostItemsInABracket);
    } else if (first != '\n' && ++words > kMostWords) {
      token.Refuse("the file has over {} names, numbers and operators", kMostWords);
    }
    if (++marks > 3 * kMostWords) token.Refuse("the file has over {} tokens", 3 * kMostWords);
  }
  if (!open.empty()) open.back().token.Refuse("this `{}` is never closed", open.back().token.text);
}

TokenStream::TokenStream(std::string_view text, std::string_view file)
    : scanner_{WithoutBom(text), {.file = file, .line = 1, .column = 1}} {
  if (text.size() > kMostTextBytes)
    ugtune::Refuse("{}: it has {} bytes, over the limit of {}", file, text.size(), kMostTextBytes);
  RequireModest(scanner_);
  for (Token& token : ahead_) token = scanner_.Next();
}

Token TokenStream::Next() {
  StopIfAbandoned();
  const Token token = ahead_[0];
  std::copy(ahead_.begin() + 1, ahead_.end(), ahead_.begin());
  ahead_.back() = scanner_.Next();
  return token;
}

bool TokenStream::Accept(std::string_view text) {
  if (!At(text)) return false;
  Next();
  return true;
}

Token TokenStream::Expect(std::string_view text) {
  if (!At(text)) Expected(fmt::format("`{}`", text));
  return Next();
}

Token TokenStream::Expect(Kind kind, std::string_view what) {
  if (!At(kind)) Expected(what);
  return Next();
}

void TokenStream::SkipLineEnds() {
  if (At(Kind::kLineEnd)) Next();
}

void TokenStream::ExpectLineEnd() {
  if (!At(Kind::kLineEnd) && !At(Kind::kFileEnd)) Expected("the end of the line");
  SkipLineEnds();
}

void TokenStream::Expected(std::string_view what) const {
  if (At(Kind::kLineEnd) || At(Kind::kFileEnd)) {
    Peek().Refuse("expected {}, found the end of the {}", what,
                  At(Kind::kLineEnd) ? "line" : "file");
  }
  Peek().Refuse("expected {}, found `{}`", what, Peek().text);
}

int64_t IntegerValue(const Token& token, bool negated) {
  const std::string text = (negated ? "-" : "") + std::string(token.text);
  int64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc())
    token.Refuse("{} does not fit in 64 bits", text);
  return value;
}

}  // namespace ugtune

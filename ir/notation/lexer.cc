#include "ir/notation/lexer.h"

#include <array>
#include <charconv>

#include "base/files.h"
#include "base/util.h"
#include "ir/kernel/limits.h"

namespace ugtune {
namespace {

using Kind = Token::Kind;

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
  token.text = rest.substr(0, end);
}

}  // namespace

TokenStream::TokenStream(std::string_view text, std::string_view file) {
  if (text.size() > kMostTextBytes)
    ugtune::Refuse("{}: it has {} bytes, over the limit of {}", file, text.size(), kMostTextBytes);
  text = WithoutBom(text);
  tokens_.reserve(text.size() / 2);
  std::vector<Token> open;
  Token token = {.file = file, .line = 1, .column = 1};
  while (!text.empty()) {
    size_t length = 1;
    if (text[0] == '\n' || text[0] == '\r') {
      if (open.empty()) tokens_.push_back({Kind::kLineEnd, "\n", file, token.line, token.column});
      text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
      ++token.line;
      token.column = 1;
      continue;
    }
    if (text[0] == '#') {
      length = std::min(text.find_first_of("\r\n"), text.size());
    } else if (text[0] != ' ' && text[0] != '\t') {
      Scan(text, token);
      tokens_.push_back(token);
      length = token.text.size();
      if (token.text == "(" || token.text == "[") open.push_back(token);
      if ((token.text == ")" || token.text == "]") && !open.empty()) open.pop_back();
      if (token.text == "}" && !open.empty()) break;
    }
    text.remove_prefix(length);
    token.column += static_cast<int>(length);
  }
  if (!open.empty()) open.back().Refuse("this `{}` is never closed", open.back().text);
  tokens_.push_back({Kind::kFileEnd, "", file, token.line, token.column});
}

Token TokenStream::Next() {
  const Token token = Peek();
  ++next_;
  return token;
}

bool TokenStream::Accept(std::string_view text) {
  if (!At(text)) return false;
  ++next_;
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
  while (At(Kind::kLineEnd)) ++next_;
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

#pragma once

#include <array>
#include <string_view>

#include "base/error.h"

namespace ugtune {

struct Token {
  enum class Kind { kName, kInteger, kReal, kSymbol, kLineEnd, kFileEnd };
  Kind kind = Kind::kFileEnd;
  std::string_view text;
  std::string_view file;
  int line = 0;
  int column = 0;

  // Throws an invalid-input error that starts with FILE:LINE:COLUMN.
  template <typename... Args>
  [[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) const {
    ugtune::Refuse("{}:{}:{}: {}", file, line, column,
                   fmt::format(format, std::forward<Args>(args)...));
  }
};

// The tokens of a kernel or schedule file, with a cursor. They point into `text` and `file`.
// Comments are dropped, and so are empty lines, and line ends inside ( ) and [ ].
class TokenStream {
 public:
  // Refuses a text that is too large or too deeply nested, without storing any of it.
  TokenStream(std::string_view text, std::string_view file);

  // Up to 3 ahead.
  Token Peek(size_t ahead = 0) const { return ahead_.at(ahead); }
  bool At(std::string_view text) const {
    return ahead_[0].text.starts_with(text[0]) && ahead_[0].text == text;
  }
  bool At(Token::Kind kind) const { return ahead_[0].kind == kind; }
  Token Next();
  bool Accept(std::string_view text);
  Token Expect(std::string_view text);
  Token Expect(Token::Kind kind, std::string_view what);
  void SkipLineEnds();
  void ExpectLineEnd();
  [[noreturn]] void Expected(std::string_view what) const;

 private:
  // Finds one token after another, and then the file's end for ever.
  struct Scanner {
    Token Next();

    std::string_view rest;
    Token place;
    int open_brackets = 0;
    bool after_line_end = false;
  };

  static void RequireModest(Scanner scanner);

  Scanner scanner_;
  std::array<Token, 4> ahead_;
};

// The value of a kInteger token.
int64_t IntegerValue(const Token& token, bool negated = false);

}  // namespace ugtune

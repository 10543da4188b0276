#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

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
// Comments are dropped, and so are line ends inside ( ) and [ ].
class TokenStream {
 public:
  TokenStream(std::string_view text, std::string_view file);

  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  bool At(std::string_view text) const {
    return Peek().text.starts_with(text[0]) && Peek().text == text;
  }
  bool At(Token::Kind kind) const { return Peek().kind == kind; }
  Token Next();
  bool Accept(std::string_view text);
  Token Expect(std::string_view text);
  Token Expect(Token::Kind kind, std::string_view what);
  void SkipLineEnds();
  void ExpectLineEnd();
  [[noreturn]] void Expected(std::string_view what) const;

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
};

// The value of a kInteger token.
int64_t IntegerValue(const Token& token, bool negated = false);

}  // namespace ugtune

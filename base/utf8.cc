#include "base/utf8.h"

#include <boost/locale/utf.hpp>

namespace ugtune {

size_t Utf8Length(std::string_view text) {
  namespace utf = boost::locale::utf;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    const char* const start = next;
    const utf::code_point character = utf::utf_traits<char>::decode(next, end);
    if (character == utf::illegal || character == utf::incomplete) return start - text.data();
  }
  return text.size();
}

std::string AsUtf8(std::string_view text) {
  std::string valid;
  while (true) {
    const size_t length = Utf8Length(text);
    valid += text.substr(0, length);
    if (length == text.size()) return valid;
    valid += "\xEF\xBF\xBD";
    text.remove_prefix(length + 1);
  }
}

}  // namespace ugtune

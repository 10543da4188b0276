#pragma once

#include <map>
#include <string>

#include "ir/notation/syntax.h"

namespace ugtune {

// Writes out the file's `type`, `const` and `fn` lines wherever they are used, so that nothing
// later knows of them. `given` replaces the values of types and constants, and must outlive the
// file.
void WriteOutDefinitions(syntax::File& file, const std::map<std::string, std::string>& given,
                         std::string_view file_name);

}  // namespace ugtune
